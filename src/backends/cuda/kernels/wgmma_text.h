// wgmma names each of its sums as an operand, so every width needs a function of its own. These write those of
// attention; `mma.h` has the GEMMs'.
#pragma once

#include <string>

#include "support/dtype.h"

namespace temper::cuda {

/// `multiply(float (&sums)[columns / 2], u64 left, u64 right, bool adds)`: 64 rows by `columns`, 16 deep. Both operands
/// are described as by `describe_matrix`, with the depth along their rows.
std::string define_multiply(DType dtype, int columns);

/// `multiply(float* sums, const u32 (&left)[4], u64 right, bool adds)`: as the first, with the left operand in
/// registers.
std::string define_multiply_from_registers(DType dtype, int columns);
/// `multiply_across(float* sums, const u32 (&left)[4], u64 right, bool adds)`: the left operand is in registers, and
/// the right one has a row for each step of the depth.
std::string define_multiply_across(DType dtype, int columns);

}  // namespace temper::cuda
