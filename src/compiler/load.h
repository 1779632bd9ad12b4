// From an engine's plans to executables. A profile without a usable plan is lowered again from the portable graph.
#pragma once

#include <memory>
#include <string>

#include "runtime/loaded_engine.h"

namespace temper {

/// Every profile must have a plan for the device.
LoadedEngine load_planned(EngineContents contents, const std::shared_ptr<Device>& device);
LoadedEngine load_from(const ByteSource& source, const LoadOptions& options);

/// In strict mode, "auto" may not pass over a GPU that cannot be used.
std::string strict_device(const std::string& request);

}  // namespace temper
