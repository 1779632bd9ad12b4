// Describing an engine in the terms of `temper/inspect.h`.
#pragma once

#include <string>

#include "runtime/loaded_engine.h"
#include "runtime/session.h"
#include "temper/inspect.h"

namespace temper {

/// Throws if there is no such profile.
const Executable& executable_for(const LoadedEngine& engine, int profile);

PlanInfo plan_info(const LoadedEngine& engine, const PlanReport& plan);
MemoryInfo memory_info(const LoadedEngine& engine);
/// `graph` is one of the engine's. Its weights appear as their places in the file.
std::string text_of_graph(const LoadedEngine& engine, const Graph& graph);

}  // namespace temper
