// Standard output, tables and exit statuses.
#pragma once

#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "support/os/terminal.h"
#include "support/text.h"

namespace temper::cli {

template <class... Args>
void print_line(fmt::format_string<Args...> pattern, Args&&... args) {
  os::print(stdout, vtext(pattern.get(), fmt::make_format_args(args...)) + '\n');
}

/// Runs a command and logs its failure: 0, or 1 for a failure, or 2 for wrong usage. After Ctrl-C the process ends by
/// that signal instead, which tells a calling script to stop too.
int exit_status_of(const std::function<void()>& command);

using Row = std::vector<std::string>;
/// Prints rows in columns. `alignment` has an `l` or an `r` for each.
void print_table(std::string_view alignment, const std::vector<Row>& rows);

}  // namespace temper::cli
