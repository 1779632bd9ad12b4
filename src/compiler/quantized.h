// Engines that compute in 8 bits.
#pragma once

#include "runtime/loaded_engine.h"

namespace temper {

bool is_quantized(const Graph& graph);

/// For a build that was asked to quantise to `format`.
void warn_of_missing_instructions(const Graph& portable, Quantization format, const Device& device);

/// Throws for an engine with `kUncalibratedKey`, which can be timed but gives wrong outputs.
void require_calibrated(const LoadedEngine& engine);

}  // namespace temper
