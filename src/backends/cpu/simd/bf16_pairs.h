// What goes with `GemmKernels::multiply_bf16_pairs`.
#pragma once

#include <cstdint>

#include "backends/cpu/machine.h"

namespace temper::cpu {

inline bool can_multiply_bf16_pairs(InstructionSet set) { return set != InstructionSet::kAvx512 || has_bf16_dot(set); }

/// Rounds each two rows to bf16, and interleaves them as one. An odd last row is paired with zeros. `width` is a
/// multiple of the lanes, and `to` may be `from`.
using PairRowsFunction = void (*)(const float* from, int64_t rows, int64_t width, float* to);
PairRowsFunction pair_rows_kernel(InstructionSet set);

}  // namespace temper::cpu
