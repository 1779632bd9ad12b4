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

/// The largest arena of any segment, inside control flow too. Sizes that are left out are those it was tuned for.
int64_t loaded_arena_bytes(const Executable& executable, Bindings sizes);

}  // namespace temper
