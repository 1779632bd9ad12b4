// Standard output, tables and Ctrl-C.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "support/text.h"

namespace temper::cli {

template <class... Args>
void print_line(fmt::format_string<Args...> pattern, Args&&... args) {
  const std::string line = vtext(pattern.get(), fmt::make_format_args(args...)) + '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
}

/// Throws if any of the output could not be written.
void flush_output();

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

/// Ends the process by SIGINT, which tells a calling script to stop too.
void end_as_interrupted();

}  // namespace temper::cli
