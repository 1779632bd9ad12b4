// Standard output, tables, exit statuses and Ctrl-C.
#pragma once

#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "support/text.h"

namespace temper::cli {

template <class... Args>
void print_line(fmt::format_string<Args...> pattern, Args&&... args) {
  const std::string line = vtext(pattern.get(), fmt::make_format_args(args...)) + '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
}

/// Runs a command and logs its failure: 0, or 1 for a failure, or 2 for wrong usage. After Ctrl-C the process ends by
/// that signal instead, which tells a calling script to stop too.
int exit_status_of(const std::function<void()>& command);

using Row = std::vector<std::string>;
/// Prints rows in columns. `alignment` has an `l` or an `r` for each.
void print_table(std::string_view alignment, const std::vector<Row>& rows);

/// While one lives, Ctrl-C is only noted, so that a build can stop in good order and keep its timings. If that takes
/// more than half a second, the process ends anyway.
class DeferredInterrupt {
 public:
  DeferredInterrupt();
  ~DeferredInterrupt();
  DeferredInterrupt(const DeferredInterrupt&) = delete;
  DeferredInterrupt& operator=(const DeferredInterrupt&) = delete;

  static bool happened();

 private:
  void (*previous_)(int);
};

}  // namespace temper::cli
