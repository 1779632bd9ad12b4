// Rounding a matrix of floats to codes in groups, without sample data.
#pragma once

#include "ir/packed_weights.h"

namespace temper {

/// `weights` is a matrix of f32, f16 or bf16 that is not empty, and `code_type` is u4, u8 or f8e4m3fn. 4 bits get a
/// zero point and a scale for every 32 weights, and 8 bits a scale for up to 128. Nothing if a weight is not finite.
/// The result does not depend on the number of cores that it is made on.
std::optional<PackedMatrix> round_weights(const Tensor& weights, DType code_type);

}  // namespace temper
