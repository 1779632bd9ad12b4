// Arithmetic on constants that may be very large, for which the reference evaluator is too slow.
#pragma once

#include <optional>
#include <vector>

#include "ir/op.h"

namespace temper {

/// What the reference evaluator gives, for the few operators that whole weights go through. Nothing for the others.
std::optional<Tensor> fold_weights(const Op& op, const std::vector<Tensor>& inputs, DType dtype, const Ints& shape);

/// `tensor` with size 1 along each axis along which it only repeats itself.
Tensor without_repeats(const Tensor& tensor);

/// The largest finite magnitude in an f32 tensor, or 0.
double largest_magnitude(const Tensor& tensor);

}  // namespace temper
