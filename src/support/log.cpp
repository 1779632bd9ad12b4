#include "support/log.h"

#include <atomic>
#include <cstdio>
#include <mutex>

#include "support/os/terminal.h"

namespace temper {
namespace {

struct LogState {
  std::atomic<LogLevel> level = LogLevel::kWarning;
  std::recursive_mutex mutex;  // A handler may call back into Temper.
  LogHandler handler;
};

// Never destroyed, since engines may be released, and log, while the process exits.
LogState& state() {
  static auto* const instance = new LogState;
  return *instance;
}

const char* prefix(LogLevel level) {
  return level == LogLevel::kError ? "error: " : level == LogLevel::kWarning ? "warning: " : "";
}

}  // namespace

void set_log_level(LogLevel level) { state().level = level; }

void set_log_handler(LogHandler handler) {
  const std::lock_guard lock(state().mutex);
  state().handler.swap(handler);
}

bool log_is_enabled(LogLevel level) { return level >= state().level; }

void write_log(LogLevel level, std::string_view message) {
  const std::lock_guard lock(state().mutex);
  if (const LogHandler handler = state().handler) {
    handler(level, message);
  } else {
    os::print(stderr, text("temper: {}{}\n", prefix(level), message));
  }
}

}  // namespace temper
