// What goes with GEMMs that multiply pairs of bf16, under the terms of `kernels.h`. They leave so little time that what
// comes after them is done in one pass, and no more exactly than bf16 can show.
#pragma once

#include <cstdint>

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/machine.h"

namespace temper::cpu {

inline bool can_multiply_bf16_pairs(InstructionSet set) { return set != InstructionSet::kAvx512 || has_bf16_dot(set); }

/// `activation(sums + bias) + residual`, or without an activation `clamp(sums + bias + residual, low, high)`.
struct Bf16Block {
  int64_t rows = 0;
  int64_t columns = 0;
  Slab sums;
  const float* bias = nullptr;
  Slab residual;  ///< Of bf16, or null.
  float low = 0;
  float high = 0;
  Slab output;  ///< Of bf16. With AVX-512, subnormal numbers become zero.
};
using Bf16Epilogue = void (*)(const Bf16Block& block);

struct Bf16PairKernels {
  /// Rounds each two rows to bf16, and interleaves them as one. An odd last row is paired with zeros. `width` is a
  /// multiple of the lanes, and `to` may be `from`.
  void (*pair_rows)(const float* from, int64_t rows, int64_t width, float* to);
  Bf16Epilogue clamp;
  Bf16Epilogue silu;
  Bf16Epilogue gelu;
  Bf16Epilogue gelu_tanh;
};
/// Only if `can_multiply_bf16_pairs`.
const Bf16PairKernels& bf16_pair_kernels(InstructionSet set);

}  // namespace temper::cpu
