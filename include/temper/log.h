// Where Temper's warnings and progress notes go.
#pragma once

#include <functional>
#include <string_view>

#include "temper/export.h"

namespace temper {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

/// Called from any thread, one call at a time.
using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

/// Messages below `level` are dropped. The default is `kWarning`.
TEMPER_API void set_log_level(LogLevel level);
/// An empty handler restores the default, which writes to standard error.
TEMPER_API void set_log_handler(LogHandler handler);

}  // namespace temper
