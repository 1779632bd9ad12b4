#include "passes/weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "ir/ops.h"
#include "passes/patterns.h"
#include "support/tensors.h"

namespace temper {
namespace {

int64_t product_of(const Ints& sizes, int first, int end) {
  return checked_product(Ints(sizes.begin() + first, sizes.begin() + end));
}

Tensor concatenate(const std::vector<Tensor>& parts, int axis, DType dtype, const Ints& shape) {
  Tensor result = Tensor::empty(dtype, shape);
  auto* out = static_cast<char*>(result.data());
  const int64_t rows = product_of(shape, 0, axis);
  for (int64_t row = 0; row < rows; ++row) {
    for (const Tensor& part : parts) {
      const int64_t row_bytes = part.size_bytes() / rows;
      out = std::copy_n(static_cast<const char*>(part.data()) + row * row_bytes, row_bytes, out);
    }
  }
  return result;
}

/// `x * factors`, if the factors vary only along the first axis.
std::optional<Tensor> scale_rows(const Tensor& x, const Tensor& factors, const Ints& shape) {
  const int64_t rows = factors.element_count();
  if (x.dtype() != DType::kF32 || x.shape() != shape || (rows != 1 && rows != factors.shape().front())) {
    return std::nullopt;
  }
  Tensor result = Tensor::empty(DType::kF32, shape);
  const int64_t length = x.element_count() / rows;
  const float* in = x.elements<float>().data();
  float* out = result.elements<float>().data();
  for (const float factor : factors.elements<float>()) {
    for (int64_t i = 0; i < length; ++i) out[i] = in[i] * factor;
    in += length;
    out += length;
  }
  return result;
}

/// The first slice along `axis`, if all the others equal it.
std::optional<Tensor> repeated_slice(const Tensor& tensor, int axis) {
  const int64_t size = tensor.shape()[axis];
  const int64_t rows = product_of(tensor.shape(), 0, axis);
  const int64_t slice_bytes = tensor.size_bytes() / rows / size;
  const auto* in = static_cast<const char*>(tensor.data());
  for (int64_t row = 0; row < rows; ++row) {
    const char* first = in + row * size * slice_bytes;
    if (std::memcmp(first, first + slice_bytes, (size - 1) * slice_bytes) != 0) return std::nullopt;
  }
  Ints shape = tensor.shape();
  shape[axis] = 1;
  Tensor result = Tensor::empty(tensor.dtype(), shape);
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(static_cast<char*>(result.data()) + row * slice_bytes, in + row * size * slice_bytes, slice_bytes);
  }
  return result;
}

/// Magnitudes order as their bits do, and integers vectorise.
template <class Float, class Bits>
Float finite_peak(std::span<const Float> elements) {
  constexpr auto kInfinity = std::bit_cast<Bits>(std::numeric_limits<Float>::infinity());
  Bits largest = 0;
  for (const Float element : elements) {
    const Bits bits = std::bit_cast<Bits>(element) & std::numeric_limits<Bits>::max();
    largest = std::max(largest, bits < kInfinity ? bits : 0);
  }
  return std::bit_cast<Float>(largest);
}

}  // namespace

std::optional<Tensor> fold_weights(const Op& op, const std::vector<Tensor>& inputs, DType dtype, const Ints& shape) {
  if (checked_product(shape) == 0) return Tensor::empty(dtype, shape);
  if (op.is<Reshape>()) return inputs[0].reshaped(shape);
  if (const auto* transpose = op.as<Transpose>()) return inputs[0].permuted(transpose->order).dense();
  if (const auto* concat = op.as<Concat>()) return concatenate(inputs, concat->axis, dtype, shape);
  if (is_map(op, ScalarOp::kCast)) return convert(inputs[0], dtype);
  if (is_map(op, ScalarOp::kMul)) return scale_rows(inputs[0], inputs[1], shape);
  return std::nullopt;
}

Tensor without_repeats(const Tensor& tensor) {
  Tensor result = tensor;
  for (int axis = 0; axis < tensor.rank() && tensor.element_count() > 0; ++axis) {
    if (tensor.shape()[axis] > 1) result = repeated_slice(result, axis).value_or(result);
  }
  return result;
}

Tensor as_signed_bytes(const Tensor& tensor) {
  if (tensor.dtype() == DType::kI8) return tensor;
  Tensor result = Tensor::empty(DType::kI8, tensor.shape());
  const std::span<const std::uint8_t> bytes = tensor.elements<const std::uint8_t>();
  std::transform(bytes.begin(), bytes.end(), result.elements<std::int8_t>().begin(),
                 [](int byte) { return static_cast<std::int8_t>(byte - 128); });
  return result;
}

std::vector<double> row_sums(const Tensor& tensor) {
  const int64_t length = product_of(tensor.shape(), 1, tensor.rank());
  const std::int8_t* row = tensor.elements<std::int8_t>().data();
  std::vector<double> sums(tensor.shape().front());
  for (double& sum : sums) {
    sum = static_cast<double>(std::accumulate(row, row + length, int64_t{0}));
    row += length;
  }
  return sums;
}

std::vector<float> column_peaks(const Tensor& matrix) {
  const std::span<const float> elements = matrix.elements<const float>();
  std::vector<float> peaks(matrix.shape().back(), 0);
  for (std::size_t row = 0; row < elements.size(); row += peaks.size()) {
    for (std::size_t c = 0; c < peaks.size(); ++c) peaks[c] = std::max(peaks[c], std::abs(elements[row + c]));
  }
  return peaks;
}

std::vector<double> peaks_along(const Tensor& tensor, int axis) {
  if (tensor.element_count() == 0) return {0};
  std::vector<double> peaks(tensor.rank() == 0 ? 1 : tensor.shape()[axis]);
  const int64_t length = product_of(tensor.shape(), axis + 1, tensor.rank());
  for (int64_t run = 0; run < tensor.element_count() / length; ++run) {
    double& peak = peaks[run % peaks.size()];
    if (tensor.dtype() == DType::kF32) {
      peak = std::max<double>(
          peak, finite_peak<float, std::int32_t>(tensor.elements<const float>().subspan(run * length, length)));
    } else {
      peak =
          std::max(peak, finite_peak<double, int64_t>(tensor.elements<const double>().subspan(run * length, length)));
    }
  }
  return peaks;
}

bool is_all_finite(const Tensor& tensor) {
  const std::span<const float> elements = tensor.elements<const float>();
  return std::all_of(elements.begin(), elements.end(), [](float element) { return std::isfinite(element); });
}

double largest_magnitude(const Tensor& tensor) {
  return finite_peak<float, std::int32_t>(tensor.elements<const float>());
}

}  // namespace temper
