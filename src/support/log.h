// Writing to the log that `temper/log.h` configures.
#pragma once

#include "support/text.h"
#include "temper/log.h"

namespace temper {

bool log_is_enabled(LogLevel level);
void write_log(LogLevel level, std::string_view message);

template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> pattern, Args&&... args) {
  if (log_is_enabled(level)) write_log(level, vtext(pattern.get(), fmt::make_format_args(args...)));
}

}  // namespace temper
