// How much of the device's memory a plan will take, worked out before it is loaded.
#pragma once

#include "plan/memory_limit.h"

namespace temper {

/// Of an executable and one session that runs it at these sizes.
Footprint footprint_of(const Graph& fused, const Bindings& sizes, const KernelMemoryOf& kernel_of);

}  // namespace temper
