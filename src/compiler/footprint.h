// The memory of a whole engine: its plans for all profiles, and one context.
#pragma once

#include "engine/engine_file.h"
#include "plan/memory_limit.h"

namespace temper {

class Device;
struct LoadedEngine;

/// One point of each of the profile's ranges, and sizes of states that go with them, which the planner cannot guess.
Bindings sizes_in_profile(const Graph& graph, const Interface& interface, int profile, int64_t Range::* point);

/// For the plan of that profile, once those of the earlier profiles have been made. It refers to `contents`.
MemoryLimit memory_limit_for(const EngineContents& contents, int profile, const Device& device, int64_t size_bytes);

/// On the engine's device. Sizes without a range count as those that the plans were tuned for.
Footprint footprint_of(const LoadedEngine& engine, int64_t Range::* point);

}  // namespace temper
