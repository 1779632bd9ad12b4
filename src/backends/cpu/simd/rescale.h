// A stage of a `loop::ScaledEpilogue`, without its activation, in one pass over a block.
#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/loop/slab.h"

namespace temper::cpu {

struct ScaledBlock {
  int64_t rows = 0;
  int64_t columns = 0;
  Slab values;
  bool has_integers = false;  ///< The values are i32, and otherwise f32.
  const float* scale = nullptr;
  const float* shift = nullptr;
  Slab residual;
  float residual_zero = 0;
  float residual_factor = 1;
  float low = 0;
  float high = 0;
  // Bytes are stored as `round(clamp(x / divisor, low, high)) + zero`, which must fit them, or as 0 for NaN.
  float divisor = 1;
  int32_t zero = 0;
  Slab output;  ///< It may be the same as the values, if it is f32.
};

/// Returns true if it stored f16 and met a value that is not finite in that type.
using RescaleFunction = bool (*)(const ScaledBlock& block);

// These give null for f16 on a processor without conversions for it.
RescaleFunction rescale_kernel(InstructionSet set, std::optional<DType> residual, DType output);
/// For a stage that changes no value. It only clamps if it stores bytes.
RescaleFunction store_kernel(InstructionSet set, DType output);

}  // namespace temper::cpu
