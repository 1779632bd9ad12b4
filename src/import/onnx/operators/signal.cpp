// Fourier transforms, and the windows and filters that go with them. A short transform is a GEMM with a matrix of sines
// and cosines, and a long one is an FFT made of short ones.
#include <cmath>
#include <numbers>

#include "import/onnx/operators.h"

namespace temper::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr int64_t kLongestMatrix = 1024;
/// The radix of an FFT whose length is dynamic.
constexpr int64_t kRadix = 64;

struct Transform {
  Dim length;
  bool is_inverse = false;
  bool is_one_sided = false;
};

/// [frequency, part of the result, sample, part of the sample], where the parts are real and imaginary.
Value fourier_matrix(Builder& b, const Transform& transform, const Shape& shape) {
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
Value by_matrix(Builder& b, Value x, const Transform& transform, const Dim& count, int parts) {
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
  return straight + b.sum(b.slice(x, 2, 1, x.dim(2) - 1), {2}) * signs * reversed(factor, 2);
}

/// `exp(sign * i * pi * k^2 / length)` for each `k` of [1, count, 1].
Value chirp(Builder& b, Value k, const Dim& length, double sign, DType dtype) {
  const Value period = b.dim(2 * length);
  const Value turns = b.cast(b.map(ScalarOp::kRem, k * k, period), DType::kF64) / b.cast(period, DType::kF64) * sign;
  return b.cast(b.map(ScalarOp::kCos, {(turns - b.cast(b.arange(2, 2, 3), DType::kF64) / 4) * kTurn}), dtype);
}

Value transform_rows(Builder& b, Value x, const Transform& transform, const Dim& count, int parts);

/// As `by_matrix`, by Bluestein's method: a convolution with a chirp, through FFTs of a length that splits. With
/// `is_used` 0, `x` has no samples, `count` is 0, and nothing is computed.
Value by_convolution(Builder& b, Value x, const Transform& transform, const Dim& count, int parts, const Dim& is_used) {
  const Dim padded = ceil_div(2 * transform.length, kRadix * kRadix) * is_used * kRadix * kRadix;
  const double sign = transform.is_inverse ? 1 : -1;
  const auto turned = [&](Value y) {
    return complex_product(b, y, chirp(b, b.arange(y.dim(1), 1, 3), transform.length, sign, x.dtype()));
  };
  const Value lag = b.arange(padded, 1, 3);
  const Value filter = chirp(b, b.min(lag, b.dim(padded) - lag), transform.length, -sign, x.dtype());
  const Value response = transform_rows(b, filter, {padded}, padded, 2) / size_as(b, padded, x.dtype());
  const Value spectrum = transform_rows(b, turned(x), {padded}, padded, 2);
  return b.slice(turned(transform_rows(b, complex_product(b, spectrum, response), {padded, true}, count, 2)), 2, 0,
                 parts);
}

/// As `by_matrix`. A long transform is split as by Cooley and Tukey: DFTs down the columns, twiddle factors, and DFTs
/// along the rows.
Value transform_rows(Builder& b, Value x, const Transform& transform, const Dim& count, int parts) {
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
Value transform_any(Builder& b, Value x, const Transform& transform, const Dim& count, int parts) {
  if (transform.length.is_constant()) return transform_rows(b, x, transform, count, parts);
  if (provably(less_equal(transform.length, kLongestMatrix))) return by_matrix(b, x, transform, count, parts);
  const Dim is_long = one_if_less(kLongestMatrix, transform.length);
  const Dim is_short = 1 - is_long;
  return b.concat({by_matrix(b, b.slice(x, 1, 0, x.dim(1) * is_short), transform, count * is_short, parts),
                   by_convolution(b, b.slice(x, 1, 0, x.dim(1) * is_long), transform, count * is_long, parts, is_long)},
                  1);
}

/// Along the last axis but one. The last has a real part and maybe an imaginary one.
Value fourier(Builder& b, Value x, const Transform& transform) {
  const int axis = x.rank() - 2;
  b.require_at_most(x.dim(axis + 1), 2, "the last axis has size {}, but a complex number has {} parts");
  const Dim half = floor_div(transform.length, 2) + 1;
  const bool gives_reals = transform.is_inverse && transform.is_one_sided;
  const Dim samples = min(x.dim(axis), gives_reals ? half : transform.length);
  const Shape batch = sizes_between(x.shape(), 0, axis);
  Value rows =
      b.reshape(b.slice(b.at_least_f32(x), axis, 0, samples), {element_count(batch), samples, x.dim(axis + 1)});
  if (gives_reals) {  // A one-sided spectrum stands for its mirror image too.
    const Value frequency = b.arange(samples, 1, 3);
    rows = b.select(b.less(0, frequency) & b.less(frequency * 2, b.dim(transform.length)), rows * 2, rows);
  }
  Value result = transform_any(b, rows, transform, transform.is_one_sided && !gives_reals ? half : transform.length,
                               gives_reals ? 1 : 2);
  if (rows.dim(2) == 1 && !gives_reals && !provably(less_equal(transform.length, kLongestMatrix))) {
    // As from the matrix, the real bins of a real signal get no imaginary noise.
    const Value twice = b.arange(result.dim(1), 1, 3) * 2;
    const Value is_real_bin = b.equal(twice, 0) | b.equal(twice, b.dim(transform.length));
    result = b.select(is_real_bin & b.equal(b.arange(2, 2, 3), 1), 0, result);
  }
  if (transform.is_inverse) result = result / size_as(b, transform.length, result.dtype());
  return b.cast(b.reshape(result, joined(batch, {result.dim(1), result.dim(2)})), x.dtype());
}

Value dft(Builder& outer, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 2, INT32_MAX, "the input");
  const int last = x.rank() - 2;
  const Value given = node.optional_operand(2, "axis");
  return for_axis(outer, given ? given : outer.dim(node.opset() < 20 ? 1 : -2), x.rank(), last + 1,
                  [&](Builder& b, int axis) {
                    Transform transform{x.dim(axis), node.flag("inverse"), node.flag("onesided")};
                    if (transform.is_inverse && transform.is_one_sided) transform.length = x.dim(axis) * 2 - 2;
                    if (node.has_input(1)) transform.length = read_dim(b, node.input(1));
                    return b.move_axis(fourier(b, b.move_axis(x, axis, last), transform), last, axis);
                  });
}

Value stft(Builder& b, const Call& node) {
  const Value x = node.input(0).rank() == 2 ? b.unsqueeze(node.input(0), {2}) : node.input(0);
  require_rank(x, 3, "the signal");
  const Dim step = read_dim(b, node.input(1), {1, Interval::kHighest});
  const Dim length = node.has_input(2)   ? node.input(2).dim(0)
                     : node.has_input(3) ? read_dim(b, node.input(3))
                                         : x.dim(1);
  if (node.has_input(2) && node.has_input(3))
    b.require_equal(length, read_dim(b, node.input(3)), "the window has {} samples, but frame_length is {}");
  b.require_at_most(1, step, "frames must be at least {} apart, but are {}");
  b.require_at_most(length, x.dim(1), "a frame has {} samples, but the signal only {}");
  const auto at = Reindex::position;
  Value frames = b.add(Reindex{{x.dim(0), floor_div(x.dim(1) - length, step) + 1, length, x.dim(2)},
                               {at(0), at(1) * step + at(2), at(3)}},
                       {x});
  if (node.has_input(2)) frames = frames * b.along_axis(node.input(2), 2, 4);
  return fourier(b, frames, {.length = length, .is_one_sided = node.flag("onesided", true)});
}

/// `a0 - a1 cos(t) + a2 cos(2 t)` over one turn.
Value cosine_window(Builder& b, const Call& node, double a0, double a1, double a2) {
  const Dim size = read_dim(b, node.input(0));
  const Value angle = b.cast(b.arange(size), DType::kF64) * kTurn /
                      size_as(b, node.flag("periodic", true) ? size : size - 1, DType::kF64);
  const Value window = a0 - b.map(ScalarOp::kCos, {angle}) * a1 + b.map(ScalarOp::kCos, {angle * 2}) * a2;
  return b.cast(window, node.dtype("output_datatype", DType::kF32));
}

Value hann(Builder& b, const Call& node) { return cosine_window(b, node, 0.5, 0.5, 0); }
Value hamming(Builder& b, const Call& node) {
  const bool is_rounded = node.opset() >= 29;
  return cosine_window(b, node, node.real("alpha", is_rounded ? 0.54F : 25.0 / 46),
                       node.real("beta", is_rounded ? 0.46F : 21.0 / 46), 0);
}
Value blackman(Builder& b, const Call& node) { return cosine_window(b, node, 0.42, 0.5, 0.08); }

// Triangles whose corners are evenly spaced in log(1 + f / 700), and rounded down to whole bins.
Value mel_weights(Builder& b, const Call& node) {
  const auto real = [&](int index) { return b.cast(as_scalar(node.input(index)), DType::kF64); };
  const Dim bands = read_dim(b, node.input(0));
  const Value low = b.log1p(real(3) / 700);
  const Value step = (b.log1p(real(4) / 700) - low) / (real(0) + 2);
  const auto corner = [&](double offset) {
    const Value hertz =
        b.map(ScalarOp::kExpm1, {low + (b.cast(b.arange(bands, 1, 2), DType::kF64) + offset) * step}) * 700;
    return b.floor((real(1) + 1) * hertz / real(2));
  };
  const Value bin = b.cast(b.arange(floor_div(read_dim(b, node.input(1)), 2) + 1, 0, 2), DType::kF64);
  const Value peak = corner(1);
  const Value width = b.select(b.less(bin, peak), peak - corner(0), corner(2) - peak);
  const Value weights = b.select(b.equal(bin, peak), 1, b.max(1 - b.abs(bin - peak) / width, 0));
  return b.cast(weights, node.dtype("output_datatype", DType::kF32));
}

}  // namespace

Operators signal_operators() {
  return {{"BlackmanWindow", blackman},     {"DFT", dft},  {"HammingWindow", hamming}, {"HannWindow", hann},
          {"MelWeightMatrix", mel_weights}, {"STFT", stft}};
}

}  // namespace temper::onnx
