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

/// i8 as it is, and u8 less 128.
Tensor as_signed_bytes(const Tensor& tensor);
/// For each position along the first axis of an i8 tensor.
std::vector<double> row_sums(const Tensor& tensor);
/// The largest magnitude in each column of an f32 matrix.
std::vector<float> column_peaks(const Tensor& matrix);
/// The largest finite magnitude at each position along an axis of an f32 or f64 tensor. A scalar or an empty tensor
/// has one position.
std::vector<double> peaks_along(const Tensor& tensor, int axis);
/// Of f32.
bool is_all_finite(const Tensor& tensor);

/// The largest finite magnitude in an f32 tensor, or 0.
double largest_magnitude(const Tensor& tensor);

}  // namespace temper
