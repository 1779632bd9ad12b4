// INT8 and BF16 GEMMs on the f32 machinery. A quad is four consecutive bytes along K, and a pair two bf16, which a
// dot-product kernel reads in place of one f32.
#pragma once

#include <optional>

#include "loop/problem.h"

namespace temper::cpu {

/// The problem with each operand seen as f32 elements whose bits are four bytes. Packing and addressing then need not
/// know the difference. Nothing unless the weights are constant and all runs of bytes are multiples of four.
std::optional<Problem> in_quads(const Problem& problem);

/// Likewise for two operands of bf16, whose runs must be even.
std::optional<Problem> in_bf16_pairs(const Problem& problem);

/// Whether each even signed byte and the next add up to at most 128 in magnitude. x86 without VNNI adds their products
/// with unsigned bytes in 16 bits, which then cannot saturate.
bool has_bounded_pairs(const Tensor& weights);

}  // namespace temper::cpu
