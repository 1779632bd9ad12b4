// A short transform is a GEMM with a matrix of sines and cosines, and a long one is an FFT made of short ones.
#include "ir/ops/dft.h"

#include <cmath>
#include <numbers>

#include "ir/builder.h"
#include "ir/ops/rules.h"

namespace temper {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
/// The radix of an FFT whose length is dynamic.
constexpr int64_t kRadix = 64;
constexpr int64_t kLongestMatrix = 1024;

struct Fourier {
  Dim length;
  bool is_inverse = false;
};

/// [frequency, part of the result, sample, part of the sample], where the parts are real and imaginary.
Value fourier_matrix(Builder& b, const Fourier& transform, const Shape& shape) {
  const Value length = b.dim(transform.length);
  const Value sample = b.arange(shape[2], 2, 4);
  // Reducing the angle in integers keeps it exact. The imaginary parts are a quarter of a turn away from the real ones.
  const Value steps = b.map(ScalarOp::kRem, b.arange(shape[0], 0, 4) * sample, length);
  const Value turns = b.cast(steps, DType::kF64) / b.cast(length, DType::kF64) * (transform.is_inverse ? 1 : -1);
  const Value quarters = b.cast(b.arange(shape[3], 3, 4) - b.arange(shape[1], 1, 4), DType::kF64);
  const Value cosines = b.map(ScalarOp::kCos, {(turns + quarters / 4) * kTurn});
  // A right angle must give exactly 0. Otherwise the real bins get imaginary noise, whose sign turns their phase
  // around.
  constexpr double kRoundingNoise = 1e-14;
  return b.select(b.less(b.abs(cosines), kRoundingNoise), 0, cosines);
}

/// The first `count` results, with `parts` parts each, for `x` [batch, samples, parts].
Value by_matrix(Builder& b, Value x, const Fourier& transform, const Dim& count, int parts) {
  const Value matrix = b.cast(fourier_matrix(b, transform, {count, parts, x.dim(1), x.dim(2)}), x.dtype());
  const Dim width = x.dim(1) * x.dim(2);
  const Value product = b.add(MatMul{}, {b.reshape(x, {x.dim(0), width}), b.reshape(matrix, {count * parts, width})});
  return b.reshape(product, {x.dim(0), count, parts});
}

/// A divisor of a length whose matrix would be large: if the length is fixed, the one nearest to its root.
std::optional<int64_t> split_length(const Dim& length) {
  if (!length.is_constant()) return provably(divisible(length, kRadix)) ? std::optional(kRadix) : std::nullopt;
  const int64_t fixed = length.value();
  if (fixed <= kLongestMatrix || fixed > INT32_MAX) return std::nullopt;
  for (auto divisor = static_cast<int64_t>(std::sqrt(fixed)); divisor > 1; --divisor) {
    if (fixed % divisor == 0) return divisor;
  }
  return std::nullopt;
}

/// `x` times `factor`, both complex along their last axis.
Value complex_product(Builder& b, Value x, Value factor) {
  const Value straight = b.slice(x, 2, 0, 1) * factor;
  if (x.dim(2) == 1) return straight;
  const Value signs = b.cast(b.arange(2, 2, 3) * 2 - 1, x.dtype());
  return straight + b.sum(b.slice(x, 2, 1, x.dim(2) - 1), {2}) * signs * b.slice(factor, 2, 1, 2, -1);
}

/// `exp(sign * i * pi * k^2 / length)` for each `k` of [1, count, 1].
Value chirp(Builder& b, Value k, const Dim& length, double sign, DType dtype) {
  const Value period = b.dim(2 * length);
  const Value turns = b.cast(b.map(ScalarOp::kRem, k * k, period), DType::kF64) / b.cast(period, DType::kF64) * sign;
  return b.cast(b.map(ScalarOp::kCos, {(turns - b.cast(b.arange(2, 2, 3), DType::kF64) / 4) * kTurn}), dtype);
}

Value transform_rows(Builder& b, Value x, const Fourier& transform, const Dim& count, int parts);

/// As `by_matrix`, by Bluestein's method: a convolution with a chirp, through FFTs of a length that splits. With
/// `is_used` 0, `x` has no samples, `count` is 0, and nothing is computed.
Value by_convolution(Builder& b, Value x, const Fourier& transform, const Dim& count, int parts, const Dim& is_used) {
  const Dim padded = ceil_div(2 * transform.length, kRadix * kRadix) * is_used * kRadix * kRadix;
  const double sign = transform.is_inverse ? 1 : -1;
  const auto turned = [&](Value y) {
    return complex_product(b, y, chirp(b, b.arange(y.dim(1), 1, 3), transform.length, sign, x.dtype()));
  };
  const Value lag = b.arange(padded, 1, 3);
  const Value filter = chirp(b, b.min(lag, b.dim(padded) - lag), transform.length, -sign, x.dtype());
  const Value response = transform_rows(b, filter, {padded}, padded, 2) / b.cast(b.dim(padded), x.dtype());
  const Value spectrum = transform_rows(b, turned(x), {padded}, padded, 2);
  return b.slice(turned(transform_rows(b, complex_product(b, spectrum, response), {padded, true}, count, 2)), 2, 0,
                 parts);
}

/// As `by_matrix`. A long transform is split as by Cooley and Tukey: DFTs down the columns, twiddle factors, and DFTs
/// along the rows.
Value transform_rows(Builder& b, Value x, const Fourier& transform, const Dim& count, int parts) {
  const auto rows = split_length(transform.length);
  if (!rows) {
    const int64_t fixed = transform.length.constant().value_or(0);
    const bool is_long_prime = fixed > kLongestMatrix && fixed <= INT32_MAX;
    return is_long_prime ? by_convolution(b, x, transform, count, parts, 1) : by_matrix(b, x, transform, count, parts);
  }
  const Dim batch = x.dim(0);
  const Dim columns = floor_div(transform.length, *rows);
  const Value grid =
      b.reshape(b.pad(x, Shape(3, 0), {0, transform.length - x.dim(1), 0}, 0), {batch, *rows, columns, x.dim(2)});
  const Value down = transform_rows(b, b.reshape(b.move_axis(grid, 2, 1), {batch * columns, *rows, x.dim(2)}),
                                    {*rows, transform.is_inverse}, *rows, 2);
  const Value turns =
      b.cast(b.transpose(fourier_matrix(b, transform, {*rows, 2, columns, 2}), {0, 2, 1, 3}), x.dtype());
  const Value turned =
      b.sum(b.move_axis(b.reshape(down, {batch, columns, *rows, 1, 2}), 2, 1) * turns, {4}, KeepDims::kNo);
  const Value along = transform_rows(b, b.reshape(turned, {batch * *rows, columns, 2}), {columns, transform.is_inverse},
                                     columns, parts);
  const Value ordered = b.move_axis(b.reshape(along, {batch, *rows, columns, parts}), 2, 1);
  return b.slice(b.reshape(ordered, {batch, transform.length, parts}), 1, 0, count);
}

/// As `by_matrix`. A length that is not fixed gets both methods, and the sizes of the one that does not suit it are 0.
/// Unlike a branch, that needs no return to the host.
Value transform_any(Builder& b, Value x, const Fourier& transform, const Dim& count, int parts) {
  if (transform.length.is_constant()) return transform_rows(b, x, transform, count, parts);
  if (provably(less_equal(transform.length, kLongestMatrix))) return by_matrix(b, x, transform, count, parts);
  const Dim is_long = one_if_less(kLongestMatrix, transform.length);
  const Dim is_short = 1 - is_long;
  return b.concat({by_matrix(b, b.slice(x, 1, 0, x.dim(1) * is_short), transform, count * is_short, parts),
                   by_convolution(b, b.slice(x, 1, 0, x.dim(1) * is_long), transform, count * is_long, parts, is_long)},
                  1);
}

}  // namespace

Types Dft::infer(Inference& in) const {
  in.require_inputs(1, 1);
  const TensorType& x = in.input(0);
  require_float(x, "the input");
  require_rank(x, 3, "the input");
  if (parts != 1 && parts != 2) fail(Code::kInvalidModel, "a complex number cannot have {} parts", parts);
  require_sizes(in, {length, count});
  in.require_at_most(x.dim(2), 2, "the last axis has size {}, but a complex number has {} parts");
  in.require_at_most(x.dim(1), length, "there are {} samples, but the transform has a length of {}");
  in.require_at_most(count, max(length, 1), "{} results are asked for, but the transform has {}");
  return {{x.dtype, {x.dim(0), count, parts}}};
}

Value Dft::expand(Builder& b, const Values& inputs) const {
  const Value result = transform_any(b, inputs[0], {length, is_inverse}, count, parts);
  if (inputs[0].dim(2) != 1 || parts == 1 || provably(less_equal(length, kLongestMatrix))) return result;
  const Value twice = b.arange(result.dim(1), 1, 3) * 2;
  const Value is_real_bin = b.equal(twice, 0) | b.equal(twice, b.dim(length));
  return b.select(is_real_bin & b.equal(b.arange(2, 2, 3), 1), 0, result);
}

}  // namespace temper
