// The sizes that an engine's profiles admit.
#pragma once

#include <optional>
#include <span>

#include "runtime/loaded_engine.h"

namespace temper {

/// The first profile that admits inputs of these shapes. If none does, the error shows the ranges.
int choose_profile(const HeldEngine& engine, std::span<const Ints* const> input_shapes);

/// One point of each of the profile's ranges, and sizes of states that go with them, which the planner cannot guess.
Bindings sizes_in_profile(const Graph& graph, const Interface& interface, int profile, int64_t Range::* point);

/// `Engine::activation_memory_bytes`: the largest arena at the ends and the optimum of each profile.
std::optional<int64_t> arena_bytes_for_all_inputs(const LoadedEngine& engine);

}  // namespace temper
