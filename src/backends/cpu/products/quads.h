// Products of u8 and i8 for kernels that take four bytes along the depth where they would take one f32.
#pragma once

#include <optional>

#include "loop/problem.h"

namespace temper::cpu {

/// The problem with each operand seen as f32 elements whose bits are four bytes. Packing and addressing then need not
/// know the difference. Nothing unless the weights are constant and all runs of bytes are multiples of four.
std::optional<Problem> in_quads(const Problem& problem);

}  // namespace temper::cpu
