// One step of a recurrence for a block of hidden units: the projection of the last state, and the cell on its sums
// while they are in registers.
#pragma once

#include <cstdint>

#include "backends/cpu/machine.h"
#include "ir/ops/recurrence.h"

namespace temper::cpu {

/// The operands are dense, and as `Recurrence` describes them for one step.
struct RecurrentStep {
  int64_t rows = 0;
  int64_t hidden = 0;
  int64_t first_unit = 0;
  const float* weights = nullptr;       ///< The block's, as [hidden, gates, block_units].
  const float* next_weights = nullptr;  ///< As many are brought into the cache meanwhile.
  const float* bias = nullptr;
  const float* x = nullptr;
  const float* last = nullptr;
  float* next = nullptr;
};

struct RecurrentKernel {
  int64_t block_units;
  void (*step)(const RecurrentStep& step);
};
RecurrentKernel recurrent_kernel(InstructionSet set, RecurrentCell cell);

}  // namespace temper::cpu
