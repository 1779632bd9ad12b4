// Fourier transforms, and the windows and filters that go with them.
#include <numbers>

#include "import/onnx/operators.h"
#include "ir/ops/dft.h"

namespace temper::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
/// Up to this length, a GEMM with a constant matrix is as fast as an FFT on any device.
constexpr int64_t kLongestGemm = 128;

struct Transform {
  Dim length;
  bool is_inverse = false;
  bool is_one_sided = false;
};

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
  const Dft op{transform.length, transform.is_one_sided && !gives_reals ? half : transform.length, gives_reals ? 1 : 2,
               transform.is_inverse};
  const bool is_short = transform.length.constant().value_or(INT64_MAX) <= kLongestGemm;
  Value result = is_short ? op.expand(b, {rows}) : b.add(op, {rows});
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
