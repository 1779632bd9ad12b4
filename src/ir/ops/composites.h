// Composites: operators that keep their identity until tactics are chosen. `expand` is the meaning of each, and its
// fallback. Sums over narrow floats accumulate in f32.
//
// Images are channels-last here, [batch, spatial..., channels], because that is what both back ends run fastest.
// Importers transpose around each layer, and the layout pass cancels those transposes across the graph.
#pragma once

#include "ir/op.h"

namespace temper {

/// `out[b..., m, n] = sum over k of x[b..., m, k] * w[b..., n, k]`: both operands have the summed axis last.
/// `w` has the rank of `x` and batch axes that broadcast with it, or rank 2. i8 and u8 operands, in any mix, give i32;
/// f8e4m3fn and f8e5m2 give f32.
struct MatMul {
  static constexpr std::string_view kName = "matmul";

  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// How a kernel moves over the spatial axes. Each list has one entry an axis. Negative padding crops.
struct Window {
  Ints strides;
  Ints dilations;
  std::vector<Dim> pads_before;
  std::vector<Dim> pads_after;

  /// Stride and dilation 1, and no padding.
  static Window plain(int spatial_rank);
  int rank() const { return count_of(strides); }
  /// How many times a kernel of that size fits along a spatial axis.
  Dim output_size(int axis, const Dim& input_size, const Dim& kernel_size) const;

  static void fields(auto& self, auto&& visit) {
    visit("strides", self.strides);
    visit("dilations", self.dilations);
    visit("pads_before", self.pads_before);
    visit("pads_after", self.pads_after);
  }
};

/// Inputs: x [n, spatial..., c] and weights [out, kernel..., c / groups]. Padding reads as zero. Types as for MatMul.
struct Conv {
  static constexpr std::string_view kName = "conv";
  Window window;
  int64_t groups = 1;

  static void fields(auto& self, auto&& visit) {
    Window::fields(self.window, visit);
    visit("groups", self.groups);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// Inputs as for Conv. Position `i` and tap `k` add to output position `i * stride + k * dilation - pad_before`.
/// The pads are cut from the full result, so a negative one adds zeros: that is how output padding is written.
struct ConvTranspose {
  static constexpr std::string_view kName = "conv_transpose";
  Window window;
  int64_t groups = 1;

  static void fields(auto& self, auto&& visit) {
    Window::fields(self.window, visit);
    visit("groups", self.groups);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

enum class PoolKind : std::uint8_t { kMax, kAverage };
std::span<const std::string_view> enum_names(PoolKind);

/// Max ignores padding. Average counts it as zeros and divides by the whole kernel: importers rescale the border for
/// other divisors, and write a ceiling mode as more padding.
struct Pool {
  static constexpr std::string_view kName = "pool";
  PoolKind kind = PoolKind::kMax;
  Ints kernel;
  Window window;

  static void fields(auto& self, auto&& visit) {
    visit("kind", self.kind);
    visit("kernel", self.kernel);
    Window::fields(self.window, visit);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

struct Softmax {
  static constexpr std::string_view kName = "softmax";
  int axis = 0;
  bool zero_masked_rows = false;  ///< A row of minus infinities gives zeros instead of NaNs.

  static void fields(auto& self, auto&& visit) {
    visit("axis", self.axis);
    visit("zero_masked_rows", self.zero_masked_rows);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// Gives each slice along `axes` zero mean and unit variance. Scale and bias are separate maps.
struct LayerNorm {
  static constexpr std::string_view kName = "layer_norm";
  Axes axes;
  double epsilon = 1e-5;

  static void fields(auto& self, auto&& visit) {
    visit("axes", self.axes);
    visit("epsilon", self.epsilon);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// Scales each slice along `axes` to unit root mean square.
struct RmsNorm {
  static constexpr std::string_view kName = "rms_norm";
  Axes axes;
  double epsilon = 1e-5;

  static void fields(auto& self, auto&& visit) {
    visit("axes", self.axes);
    visit("epsilon", self.epsilon);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// What attention gives for a query whose softmax is NaN.
enum class NanRows : std::uint8_t {
  kZeroIfMasked,  ///< Zeros if its scores are all minus infinity, and otherwise NaN.
  kNan,
  kZero,
};
std::span<const std::string_view> enum_names(NanRows);

/// `softmax(select(keep, scale * q k', 0) + mask) v`. Inputs: q [batch, queries, heads, d], k [batch, keys, kv_heads,
/// d], v [batch, keys, kv_heads, dv], optionally a mask that is f32 or of their type, and after it optionally `keep`,
/// of bools. Both broadcast to [batch, heads, queries, keys]. Where `keep` is false the mask replaces the score. The
/// result is [batch, queries, heads, dv]. Head `h` uses kv head `h / (heads / kv_heads)`.
struct Attention {
  static constexpr std::string_view kName = "attention";
  double scale = 1;
  bool causal = false;  ///< Query `i` sees the keys up to `i + keys - queries`.
  NanRows nan_rows = NanRows::kZeroIfMasked;

  static void fields(auto& self, auto&& visit) {
    visit("scale", self.scale);
    visit("causal", self.causal);
    visit("nan_rows", self.nan_rows);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// `saturate(round(x / scale) + zero_point)`, in the zero point's type; a float type is not rounded to an integer.
/// Scale and zero point broadcast to `x`. Constant folding stops here and at `Dequantize`.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  bool saturate = true;  ///< Without it, a float type overflows as a cast does.

  static void fields(auto& self, auto&& visit) { visit("saturate", self.saturate); }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

/// `(x - zero_point) * scale`, in the scale's type. The inputs are in the order x, scale, zero point.
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";

  static void fields(auto& /*self*/, auto&& /*visit*/) {}
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

}  // namespace temper
