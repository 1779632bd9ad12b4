// Choosing the axes of a program so that its addresses are as plain as they can be.
#pragma once

#include "loop/program.h"

namespace temper::loop {

/// Drops axes of extent 1, splits axes where that removes divisions, puts the axis along which memory is contiguous
/// innermost, and merges neighbours. The variables of the result are named `@p0`, `@p1`, ... and `@r0`, `@r1`, ...
Program with_best_axes(Program program);

/// A program with only parallel axes, as one over batch, row and column. The first `batch_axes` make the batch, the
/// last is the column, and those between make the row.
Program with_matrix_axes(const Program& program, int batch_axes);

}  // namespace temper::loop
