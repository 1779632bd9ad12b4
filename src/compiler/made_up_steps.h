// A short sequence of inputs for an engine with states, which follows from one step's.
#pragma once

#include <vector>

#include "runtime/loaded_engine.h"

namespace temper {

/// Implements `make_up_steps`.
std::vector<TensorMap> made_up_steps(const LoadedEngine& engine, const Profile& sizes, const TensorMap& given);

}  // namespace temper
