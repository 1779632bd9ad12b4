// How much of the device's memory a plan takes, with one session that runs it at some sizes.
#pragma once

#include "passes/states.h"
#include "plan/memory_limit.h"

namespace temper {

class Executable;

/// Worked out before the plan is loaded.
Footprint planned_footprint(const Graph& fused, const States& states, const Bindings& sizes,
                            const KernelMemoryOf& kernel_of);

/// Without the weights that the host holds in the engine's own block.
Footprint loaded_footprint(const Executable& executable, const States& states, const Bindings& sizes);

}  // namespace temper
