#include "support/tensors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/parallel.h"

namespace temper {
namespace {

/// `encode_float` for f32 to f16, in a form that vectorises: whole networks of weights go through it.
std::uint16_t f16_bits(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffU;
  // Adding 0.5 leaves a subnormal result, correctly rounded, in the low bits.
  const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  const std::uint32_t normal = (magnitude - (112U << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
  const std::uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  const std::uint32_t code = magnitude >= (143U << 23) ? special : magnitude < (113U << 23) ? subnormal : normal;
  return static_cast<std::uint16_t>((bits >> 16 & 0x8000U) | code);
}

/// SplitMix64.
std::uint64_t next_random(std::uint64_t& state) {
  std::uint64_t z = state += 0x9e3779b97f4a7c15U;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
  return z ^ (z >> 31);
}

void convert_elements(const Tensor& source, const Tensor& result, int64_t first, int64_t end) {
  const DType from = source.dtype();
  const DType to = result.dtype();
  if (from == DType::kF32 && to == DType::kF16) {
    const auto* in = static_cast<const float*>(source.data());
    auto* out = static_cast<std::uint16_t*>(result.data());
    for (int64_t i = first; i < end; ++i) out[i] = f16_bits(in[i]);
  } else if (is_float(from) || (from == DType::kU64 && is_float(to))) {
    for (int64_t i = first; i < end; ++i) store_double(to, result.data(), i, load_as_double(from, source.data(), i));
  } else {
    for (int64_t i = first; i < end; ++i) store_int(to, result.data(), i, load_as_int(from, source.data(), i));
  }
}

}  // namespace

Tensor tensor_of_doubles(DType dtype, Ints shape, const std::vector<double>& values) {
  Tensor result = Tensor::empty(dtype, std::move(shape));
  TEMPER_CHECK(result.element_count() == std::ssize(values));
  for (int64_t i = 0; i < result.element_count(); ++i) store_double(dtype, result.data(), i, values[i]);
  return result;
}

Tensor tensor_of_ints(DType dtype, Ints shape, const Ints& values) {
  Tensor result = Tensor::empty(dtype, std::move(shape));
  TEMPER_CHECK(result.element_count() == std::ssize(values));
  for (int64_t i = 0; i < result.element_count(); ++i) store_int(dtype, result.data(), i, values[i]);
  return result;
}

std::vector<double> to_doubles(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  std::vector<double> values(dense.element_count());
  for (int64_t i = 0; i < dense.element_count(); ++i) values[i] = load_as_double(dense.dtype(), dense.data(), i);
  return values;
}

Ints to_ints(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  Ints values(dense.element_count());
  for (int64_t i = 0; i < dense.element_count(); ++i) values[i] = load_as_int(dense.dtype(), dense.data(), i);
  return values;
}

Tensor convert(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  const Tensor source = tensor.dense();
  Tensor result = Tensor::empty(dtype, source.shape());
  const int64_t count = source.element_count();
  // Threads share the work of a large weight, most of which is faulting in the result's pages.
  constexpr int64_t kPieceElements = 1 << 20;
  constexpr int kMostThreads = 8;
  if (count < 2 * kPieceElements) {
    convert_elements(source, result, 0, count);
  } else {
    run_jobs(static_cast<int>((count - 1) / kPieceElements + 1), std::min(available_cores(), kMostThreads), [&](int i) {
      convert_elements(source, result, i * kPieceElements, std::min((i + 1) * kPieceElements, count));
    });
  }
  return result;
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.element_count() == 0) return true;
  const Tensor x = a.dense();
  const Tensor y = b.dense();
  return x.data() == y.data() || std::memcmp(x.data(), y.data(), x.size_bytes()) == 0;
}

Tensor random_tensor(DType dtype, Ints shape, std::uint64_t seed, double low, double high) {
  if (dtype == DType::kF16) return convert(random_tensor(DType::kF32, std::move(shape), seed, low, high), dtype);
  Tensor result = Tensor::empty(dtype, std::move(shape));
  const bool is_real = is_float(dtype);
  if (!is_real) {
    low = std::max(std::ceil(low), lowest_value(dtype));
    high = std::min(std::floor(high), highest_value(dtype)) + 1;
  }
  std::uint64_t state = seed;
  state = next_random(state);  // Neighbouring seeds must not give shifted copies of one sequence.
  for (int64_t i = 0; i < result.element_count(); ++i) {
    const double value = low + (high - low) * (static_cast<double>(next_random(state) >> 40) * 0x1p-24);
    store_double(dtype, result.data(), i, is_real ? value : std::floor(value));
  }
  return result;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.shape() != expected.shape()) return kInfinity;
  const Tensor a = actual.dense();
  const Tensor e = expected.dense();
  double distance = 0;
  double length = 0;
  for (int64_t i = 0; i < a.element_count(); ++i) {
    const double x = load_as_double(a.dtype(), a.data(), i);
    const double y = load_as_double(e.dtype(), e.data(), i);
    if (std::isfinite(x) && std::isfinite(y)) {
      distance += (x - y) * (x - y);
      length += y * y;
    } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
      return kInfinity;
    }
  }
  return distance == 0 ? 0 : std::sqrt(distance / length);
}

Ints dense_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (int axis = count_of(shape) - 1; axis > 0; --axis) strides[axis - 1] = checked_mul(strides[axis], shape[axis]);
  return strides;
}

}  // namespace temper
