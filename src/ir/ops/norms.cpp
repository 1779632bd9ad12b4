// Softmax, the norms and attention: composites that rescale each slice by a statistic of it.
#include <array>
#include <limits>

#include "ir/builder.h"
#include "ir/ops/rules.h"

namespace temper {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Types infer_norm(Inference& in, const Axes& axes) {
  in.require_inputs(1, 1);
  require_float(in.input(0), "the input");
  require_axes(in.input(0), axes);
  return {in.input(0)};
}

Value scale_to_unit_power(Builder& b, Value x, const Axes& axes, double epsilon) {
  return x * b.rsqrt(b.mean(x * x, axes) + epsilon);
}

/// [batch, length, kv_heads, d] -> [batch, heads, length, d]
Value heads_first(Builder& b, Value x, const Dim& heads) {
  if (x.dim(2) == heads) return b.transpose(x, {0, 2, 1, 3});
  const Dim source_head = floor_div(Reindex::position(1), floor_div(heads, x.dim(2)));
  return b.add(Reindex{{x.dim(0), heads, x.dim(1), x.dim(3)},
                       {Reindex::position(0), Reindex::position(2), source_head, Reindex::position(3)}},
               {x});
}

}  // namespace

Types Softmax::infer(Inference& in) const { return infer_norm(in, {axis}); }

// Subtracting the largest element keeps every exponential finite.
Value Softmax::expand(Builder& b, const Values& inputs) const {
  const Value x = b.at_least_f32(inputs[0]);
  Value largest = b.reduce(Combine::kMax, x, {axis});
  if (zero_masked_rows) largest = b.max(largest, lowest_value(x.dtype()));
  const Value weights = b.exp(x - largest);
  Value total = b.sum(weights, {axis});
  if (zero_masked_rows) total = b.max(total, 1);  // Any other row has an element that gives exactly 1.
  return b.cast(weights * (1 / total), inputs[0].dtype());
}

Types LayerNorm::infer(Inference& in) const { return infer_norm(in, axes); }

// The variance is taken of centred values: E[x^2] - E[x]^2 cancels to nothing when the mean is large.
Value LayerNorm::expand(Builder& b, const Values& inputs) const {
  const Value x = b.at_least_f32(inputs[0]);
  return b.cast(scale_to_unit_power(b, x - b.mean(x, axes), axes, epsilon), inputs[0].dtype());
}

Types RmsNorm::infer(Inference& in) const { return infer_norm(in, axes); }

// An f16 square overflows from 256 upwards.
Value RmsNorm::expand(Builder& b, const Values& inputs) const {
  return b.cast(scale_to_unit_power(b, b.at_least_f32(inputs[0]), axes, epsilon), inputs[0].dtype());
}

std::span<const std::string_view> enum_names(NanRows /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"zero_if_masked", "nan", "zero"};
  return kNames;
}

Types Attention::infer(Inference& in) const {
  in.require_inputs(3, 5);
  const TensorType& q = in.input(0);
  const TensorType& k = in.input(1);
  const TensorType& v = in.input(2);
  require_float(q, "the query");
  for (const TensorType* operand : {&q, &k, &v}) require_rank(*operand, 4, "an operand of attention");
  require_same_type(in, k, {q.dtype, {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}}, "the key");
  require_same_type(in, v, {q.dtype, {q.dim(0), k.dim(1), k.dim(2), v.dim(3)}}, "the value");
  in.require({floor_mod(q.dim(2), k.dim(2)), "{} query heads cannot share {} key heads", {q.dim(2), k.dim(2)}});
  if (in.input_count() > 3 && in.input(3).dtype != DType::kF32) require_dtype(in.input(3), q.dtype, "the mask");
  if (in.input_count() > 4) require_dtype(in.input(4), DType::kBool, "the selection of scores");
  for (int mask = 3; mask < in.input_count(); ++mask)
    require_broadcasts_to(in, in.input(mask), {q.dim(0), q.dim(2), q.dim(1), k.dim(1)});
  return {{q.dtype, {q.dim(0), q.dim(1), q.dim(2), v.dim(3)}}};
}

Value Attention::expand(Builder& b, const Values& inputs) const {
  const DType dtype = inputs[0].dtype();
  const Dim heads = inputs[0].dim(2);
  // Scores may be past the range of a narrow type before they are scaled.
  const Value q = b.at_least_f32(heads_first(b, inputs[0], heads));
  const Value k = b.at_least_f32(heads_first(b, inputs[1], heads));
  Value scores = b.add(MatMul{}, {q, k}) * scale;
  if (inputs.size() > 4) scores = b.select(inputs[4], scores, 0);
  if (inputs.size() > 3) scores = b.add(Map{ScalarOp::kAdd}, {scores, b.cast(inputs[3], scores.dtype())});
  if (causal) {
    const Value query = b.arange(q.dim(2), 2, 4);
    const Value last_visible = query + b.dim(k.dim(2) - q.dim(2));
    scores = b.select(b.less_equal(b.arange(k.dim(2), 3, 4), last_visible), scores, -kInfinity);
  }
  Value weights = b.add(Softmax{.axis = 3, .zero_masked_rows = nan_rows == NanRows::kZeroIfMasked}, {scores});
  if (nan_rows == NanRows::kZero) weights = b.select(b.equal(weights, weights), weights, 0);
  const Value v = b.transpose(heads_first(b, inputs[2], heads), {0, 1, 3, 2});
  return b.transpose(b.add(MatMul{}, {b.cast(weights, dtype), v}), {0, 2, 1, 3});
}

}  // namespace temper
