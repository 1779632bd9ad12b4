// Engines that compute in 8 bits.
#pragma once

#include "runtime/loaded_engine.h"
namespace temper {

bool is_quantized(const Graph& graph);

/// Throws for an engine with `kUncalibratedKey`, whose times are true and whose outputs are not.
void require_calibrated(const LoadedEngine& engine);

}  // namespace temper
