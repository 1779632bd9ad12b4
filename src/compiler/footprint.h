// The memory of a whole engine: its plans for all profiles, and one context.
#pragma once

#include "engine/engine_file.h"
#include "plan/memory_limit.h"

namespace temper {

class Device;
struct LoadedEngine;

/// For the plan of that profile, once those of the earlier profiles have been made. It refers to `contents`.
MemoryLimit memory_limit_for(const EngineContents& contents, int profile, const Device& device, int64_t size_bytes);

/// On the engine's device. Sizes without a range count as those that the plans were tuned for.
Footprint footprint_of(const LoadedEngine& engine, int64_t Range::* point);

}  // namespace temper
