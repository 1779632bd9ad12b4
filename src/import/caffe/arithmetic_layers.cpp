// Activations, normalisations, reductions and the scores that a network is tested with.
#include <array>
#include <cmath>
#include <limits>

#include "import/caffe/layers.h"
#include "ir/checks.h"
#include "support/tensors.h"

namespace temper::caffe {
namespace {

Value scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }

Value affine(const Layer& layer) {
  const Value x = scaled(layer.input(0), layer.fields.real("scale", 1));
  const double shift = layer.fields.real("shift", 0);
  return shift == 0 ? x : x + shift;
}

double log_of_base(const Layer& layer) {
  const double base = layer.fields.real("base", -1);
  return base == -1 ? 1 : std::log(base);
}

Values rectify(const Layer& layer) {
  const double slope = layer.fields.real("negative_slope", 0);
  return {slope == 0 ? relu(layer.input(0)) : leaky_relu(layer.input(0), slope)};
}

Values prelu(const CaffeLayer& layer) {
  const Value x = layer.input(0);
  const Value slopes = layer.blob(0, {layer.fields.flag("channel_shared", false) ? 1 : x.dim(1)}, BlobRole::kOffset);
  return {leaky_relu(x, layer.b.along_axis(slopes, layer.axis("axis", 1), x.rank()))};
}

Values power(const Layer& layer) {
  const double exponent = layer.fields.real("power", 1);
  return {exponent == 1 ? affine(layer) : layer.b.pow(affine(layer), exponent)};
}

Values threshold(const Layer& layer) {
  return {layer.b.cast(layer.b.less(layer.fields.real("threshold", 0), layer.input(0)), DType::kF32)};
}

Values dropout(const CaffeLayer& layer) {
  layer.require_test_phase();
  const double kept = 1 - layer.fields.real("dropout_ratio", 0.5);
  return {scaled(layer.input(0), layer.fields.flag("scale_train", true) ? 1 : kept)};
}

Values eltwise(const Layer& layer) {
  constexpr std::array kOps = {ScalarOp::kMul, ScalarOp::kAdd, ScalarOp::kMax};
  const ScalarOp op = kOps.at(layer.fields.choice("operation", {"PROD", "SUM", "MAX"}, 1));
  const Reals factors = layer.fields.reals("coeff", Reals(layer.inputs.size(), 1));
  if (factors.size() != layer.inputs.size()) {
    fail(Code::kInvalidModel, "there are {} coefficients for {} bottoms", factors.size(), layer.inputs.size());
  }
  const int rank = layer.input(0).rank();
  const auto term = [&](int i) { return scaled(layer.input(i, rank), op == ScalarOp::kAdd ? factors[i] : 1); };
  Value result = term(0);
  for (int i = 1; i < layer.input_count(); ++i) result = layer.b.map(op, result, term(i));
  return {result};
}

Values batch_norm(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0);
  const double epsilon = layer.fields.real("eps", 1e-5);
  const auto per_channel = [&](int index, BlobRole role) {
    return b.along_axis(layer.blob(index, {x.dim(1)}, role), 1, x.rank());
  };
  Value y;
  if (layer.fields.flag("use_global_stats", !layer.is_training())) {
    // The stored sums are over this many batches.
    const double count = layer.blob(2, {1}, BlobRole::kFactor).scalar().value_or(0);
    const double share = count == 0 ? 0 : 1 / count;
    y = (x - per_channel(0, BlobRole::kOffset) * share) * b.rsqrt(per_channel(1, BlobRole::kFactor) * share + epsilon);
  } else {
    Axes axes = axis_range(0, x.rank());
    std::erase(axes, 1);
    const auto [mean, variance] = moments(x, axes);
    y = (x - mean) * b.rsqrt(variance + epsilon);
  }
  // NVIDIA's fork keeps the scale and the bias in the same layer.
  if (!layer.fields.flag("scale_bias", layer.blobs.is_stored(4))) return {y};
  return {y * per_channel(3, BlobRole::kFactor) + per_channel(4, BlobRole::kOffset)};
}

/// Lays `operand` over the axes of the first bottom from `axis` on.
Value aligned(const CaffeLayer& layer, Value operand) {
  if (operand.rank() == 0) return operand;
  const int missing = layer.input(0).rank() - layer.axis("axis", 1) - operand.rank();
  if (missing < 0)
    fail(Code::kInvalidModel, "{} does not fit in {} from that axis on", operand.type(), layer.input(0).type());
  return layer.b.unsqueeze(operand, axis_range(operand.rank(), operand.rank() + missing));
}

/// The operand of Scale or Bias: the second bottom, or else the first blob.
Value second_operand(const CaffeLayer& layer, BlobRole role) {
  const int64_t count = layer.fields.integer("num_axes", 1);
  if (layer.input_count() > 1) return layer.input(1);
  const Shape& sizes = layer.input(0).shape();
  const int axis = layer.axis("axis", 1);
  if (count < -1 || count > count_of(sizes) - axis) fail(Code::kInvalidModel, "num_axes {} is out of range", count);
  return layer.blob(0, {sizes.begin() + axis, count == -1 ? sizes.end() : sizes.begin() + axis + count}, role);
}

Values scale(const CaffeLayer& layer) {
  const Value factor = second_operand(layer, BlobRole::kFactor);
  const Value y = layer.input(0) * aligned(layer, factor);
  if (!layer.fields.flag("bias_term", false)) return {y};
  return {y + aligned(layer, layer.blob(layer.input_count() > 1 ? 0 : 1, factor.shape(), BlobRole::kOffset))};
}

Values bias(const CaffeLayer& layer) {
  return {layer.input(0) + aligned(layer, second_operand(layer, BlobRole::kOffset))};
}

/// SENet's Axpy layer.
Values axpy(const Layer& layer) {
  const Value x = layer.input(1, 4);
  return {layer.b.reshape(layer.input(0), {x.dim(0), x.dim(1), 1, 1}) * x + layer.input(2, 4)};
}

Values mean_variance_norm(const Layer& layer) {
  const Value x = layer.input(0);
  const auto [mean, variance] = moments(x, axis_range(layer.fields.flag("across_channels", false) ? 1 : 2, x.rank()));
  const double epsilon = layer.fields.real("eps", 1e-9);
  return {layer.fields.flag("normalize_variance", true) ? (x - mean) / (layer.b.sqrt(variance) + epsilon) : x - mean};
}

Values reduction(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0);
  const int kind = layer.fields.choice("operation", {"", "SUM", "ASUM", "SUMSQ", "MEAN"}, 1);
  const Axes axes = axis_range(layer.axis("axis", 0), x.rank());
  const Value terms = kind == 2 ? b.abs(x) : kind == 3 ? square(x) : x;
  return {scaled(kind == 4 ? b.mean(x, axes, KeepDims::kNo) : b.sum(terms, axes, KeepDims::kNo),
                 layer.fields.real("coeff", 1))};
}

/// Caffe sorts pairs of a value and its index downwards, so of equal values the last comes first.
Ranking largest_last_first(Value x, int axis, int64_t count) {
  Builder& b = x.builder();
  const Dim last = x.dim(axis) - 1;
  const Ranking reversed = largest(b.slice(x, axis, last, x.dim(axis), -1), axis, count);
  return {reversed.values, b.cast(b.dim(last) - reversed.positions, DType::kF32)};
}

Values arg_max(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0);
  const int64_t count = layer.fields.count("top_k", 1);
  const bool wants_values = layer.fields.flag("out_max_val", false);
  if (layer.fields.has("axis")) {
    const Ranking best = largest_last_first(x, layer.axis("axis", 0), count);
    return {wants_values ? best.values : best.positions};
  }
  const Ranking best = largest_last_first(b.unsqueeze(merge_axes(x, 1, x.rank()), {1}), 2, count);
  const Value y = wants_values ? b.concat({best.positions, best.values}, 1) : best.positions;
  return {b.unsqueeze(y, axis_range(3, std::max(x.rank(), 3)))};
}

/// Scores [outer, classes, inner], and labels [outer, 1, inner] with the weight of each: 0 if it is ignored, or else 1.
struct Labelled {
  Value scores;
  Value labels;
  Value weights;

  explicit Labelled(const CaffeLayer& layer) {
    Builder& b = layer.b;
    const int axis = layer.axis("axis", 1);
    scores = merge_axes(merge_axes(layer.input(0), axis + 1, layer.input(0).rank()), 0, axis);
    labels = b.cast(b.reshape(layer.input(1), {scores.dim(0), 1, scores.dim(2)}), DType::kI32);
    const Value is_ignored = b.equal(labels, layer.fields.real("ignore_label", INT32_MIN));
    labels = checked_index(b, b.select(is_ignored, 0, labels), scores.dim(1));
    weights = b.cast(~is_ignored, DType::kF32);
  }

  Value at_label(Value x) const { return x.builder().take_along(x, labels, 1); }
  Value total(Value x) const { return x.builder().sum(x * weights, {0, 1, 2}, KeepDims::kNo); }
  Value valid_count() const { return weights.builder().max(total(weights), 1); }
};

Values accuracy(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Labelled batch(layer);
  const Value place = b.sum(b.cast(b.less_equal(batch.at_label(batch.scores), batch.scores), DType::kF32), {1});
  const Value is_right = b.less_equal(place, static_cast<double>(layer.fields.count("top_k", 1)));
  return {batch.total(b.cast(is_right, DType::kF32)) / batch.valid_count()};
}

Values softmax_loss(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Labelled batch(layer);
  const Value chances = b.add(Softmax{1}, {batch.scores});
  const Value loss = batch.total(-b.log(b.max(batch.at_label(chances), std::numeric_limits<float>::min())));
  const auto real = [&](const Dim& size) { return b.cast(b.dim(size), DType::kF32); };
  const Values divisors = {real(element_count(batch.labels.shape())), batch.valid_count(), real(chances.dim(0)),
                           real(1)};
  const int mode = layer.fields.choice("normalization", {"FULL", "VALID", "BATCH_SIZE", "NONE"},
                                       layer.fields.flag("normalize", true) ? 1 : 2);
  return {loss / divisors[mode], b.reshape(chances, layer.input(0).shape())};
}

}  // namespace

LayerTypes arithmetic_layers() {
  using L = const Layer&;
  return {
      {"AbsVal", {scalar_layer(ScalarOp::kAbs)}},
      {"Accuracy", {accuracy}},
      {"ArgMax", {arg_max}},
      {"Axpy", {axpy}},
      {"BNLL", {unary_layer(softplus)}},
      {"BatchNorm", {batch_norm, kLearnt}},
      {"Bias", {bias, kLearnt}},
      {"Clip", {formula([](L l, Value x) { return l.b.clamp(x, l.fields.real("min"), l.fields.real("max")); })}},
      {"Dropout", {dropout}},
      {"ELU", {formula([](L l, Value x) { return elu(x, l.fields.real("alpha", 1)); })}},
      {"Eltwise", {eltwise}},
      {"Exp", {formula([](L l, Value) { return l.b.exp(scaled(affine(l), log_of_base(l))); })}},
      {"Log", {formula([](L l, Value) { return scaled(l.b.log(affine(l)), 1 / log_of_base(l)); })}},
      {"MVN", {mean_variance_norm}},
      {"PReLU", {prelu, kLearnt}},
      {"Power", {power}},
      {"ReLU", {rectify}},
      {"ReLU6", {unary_layer(relu6)}},
      {"Reduction", {reduction}},
      {"Scale", {scale, kLearnt}},
      {"Sigmoid", {scalar_layer(ScalarOp::kSigmoid)}},
      {"Softmax", {formula([](L l, Value x) {
         return l.b.add(Softmax{resolve_axis(l.fields.integer("axis", 1), x.rank())}, {x});
       })}},
      {"SoftmaxWithLoss", {softmax_loss}},
      {"Swish", {formula([](L l, Value x) { return x * l.b.sigmoid(scaled(x, l.fields.real("beta", 1))); })}},
      {"TanH", {scalar_layer(ScalarOp::kTanh)}},
      {"Threshold", {threshold}},
  };
}

}  // namespace temper::caffe
