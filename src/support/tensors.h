// Making, converting and reading dense host tensors.
#pragma once

#include <cstdint>
#include <vector>

#include "support/dtype.h"
#include "support/integers.h"
#include "temper/tensor.h"

namespace temper {

/// The values are converted to `dtype`; there must be as many as `shape` holds.
Tensor tensor_of_doubles(DType dtype, Ints shape, const std::vector<double>& values);
Tensor tensor_of_ints(DType dtype, Ints shape, const Ints& values);

std::vector<double> to_doubles(const Tensor& tensor);
Ints to_ints(const Tensor& tensor);

/// Converts as `ScalarOp::kCast` does. A tensor that has the type already is returned as it is.
Tensor convert(const Tensor& tensor, DType dtype);

/// Same type, shape and bytes.
bool identical(const Tensor& a, const Tensor& b);

/// Seeded and the same on every machine: floats are uniform in [low, high), integers in [low, high].
Tensor random_tensor(DType dtype, Ints shape, std::uint64_t seed, double low = -1, double high = 1);

/// The Euclidean distance over the Euclidean length of `expected`. NaNs and infinities that agree count as equal;
/// any that does not, or another shape, gives infinity.
double relative_error(const Tensor& actual, const Tensor& expected);

Ints dense_strides(const Ints& shape);

}  // namespace temper
