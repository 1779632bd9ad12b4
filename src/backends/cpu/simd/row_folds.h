// The sum, product, maximum or minimum of the rows of a tile of f32, in registers.
#pragma once

#include "backends/cpu/loop/slab.h"

namespace temper::cpu {

/// The function combines every row of the second operand into the one row that is both the first and the result.
MapFunction row_fold_kernel(InstructionSet set, ScalarOp op);

}  // namespace temper::cpu
