#include "import/onnx/operators/normalization.h"

#include <algorithm>

#include "import/layers/formulas.h"
#include "import/onnx/operators.h"

namespace temper::onnx {
namespace {

double epsilon(const Call& node) { return node.real("epsilon", 1e-5F); }

/// A parameter with a value for each channel, or in old models for each activation, shaped to broadcast.
Value per_channel(Builder& b, Value parameter, Value x) {
  require_rank(parameter, 1, std::max(x.rank() - 1, 1), "a parameter");
  if (x.rank() < 2) return parameter;
  b.require_equal(parameter.dim(0), x.dim(1), "a parameter has {} values, but the input has {} channels");
  return b.reshape(parameter, joined(joined({1}, parameter.shape()), Shape(x.rank() - 1 - parameter.rank(), 1)));
}

Values batch_norm(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const DType wide = x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32;
  const auto parameter = [&](int index) { return per_channel(b, b.cast(node.input(index), wide), x); };
  Value mean = parameter(3);
  Value variance = parameter(4);
  Values results(1);
  if (node.flag("training_mode") || node.wants_output(1)) {
    Axes axes = axis_range(0, x.rank());
    std::erase(axes, 1);
    const auto [batch_mean, batch_variance] = moments(b.at_least_f32(x), axes);
    const double momentum = node.real("momentum", 0.9F);
    const auto running = [&](Value old, Value current) {
      return b.cast(flatten(old * momentum + current * (1 - momentum)), node.input(3).dtype());
    };
    results.insert(results.end(), {running(mean, batch_mean), running(variance, batch_variance)});
    mean = batch_mean;
    variance = batch_variance;
  }
  const Value factor = parameter(1) / b.sqrt(variance + epsilon(node));
  results[0] = x * b.cast(factor, x.dtype()) + b.cast(parameter(2) - mean * factor, x.dtype());
  return results;
}

Value instance_norm(Builder& b, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 3, INT32_MAX, "the input");
  const Value normal = b.add(LayerNorm{axis_range(2, x.rank()), epsilon(node)}, {x});
  return scale_and_shift(b, normal, per_channel(b, node.input(1), x), per_channel(b, node.input(2), x));
}

Value group_norm(Builder& b, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 2, INT32_MAX, "the input");
  const int64_t groups = node.positive("num_groups");
  const Value grouped =
      b.reshape(x, joined({x.dim(0), groups, floor_div(x.dim(1), groups)}, sizes_between(x.shape(), 2, x.rank())));
  const Value normal = b.add(LayerNorm{axis_range(2, grouped.rank()), epsilon(node)}, {grouped});
  // Before opset 21 the parameters are for each group.
  const Value target = node.input(1).shape() == Shape{groups} ? normal : b.reshape(normal, x.shape());
  return b.reshape(
      scale_and_shift(b, target, per_channel(b, node.input(1), target), per_channel(b, node.input(2), target)),
      x.shape());
}

Values layer_norm(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Axes axes = axis_range(node.axis(x.rank(), -1), x.rank());
  const Value y =
      scale_and_shift(b, b.add(LayerNorm{axes, epsilon(node)}, {x}), node.optional_input(1), node.optional_input(2));
  if (node.output_count() == 1) return {y};
  const auto [mean, variance] = moments(b.at_least_f32(x), axes);
  const DType stash = node.dtype("stash_type", DType::kF32);
  return {y, b.cast(mean, stash), b.cast(b.rsqrt(variance + epsilon(node)), stash)};
}

Value rms_norm(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Axes axes = axis_range(node.axis(x.rank(), -1), x.rank());
  return scale_and_shift(b, b.add(RmsNorm{axes, epsilon(node)}, {x}), node.input(1), {});
}

Value mean_variance_norm(Builder& b, const Call& node) {
  const Value x = node.input(0);
  Axes axes = resolve_distinct_axes(node.has("axes") ? node.ints("axes") : Ints{0, 2, 3}, x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  std::ranges::sort(axes);
  const auto [mean, variance] = moments(b.at_least_f32(x), axes);
  return b.cast((b.at_least_f32(x) - mean) / (b.sqrt(variance) + node.real("epsilon", 1e-9)), x.dtype());
}

Value lp_norm(Builder& b, const Call& node) {
  const Value x = b.at_least_f32(node.input(0));
  const Axes axes = {node.axis(x.rank(), -1)};
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) fail(Code::kInvalidModel, "p is {}, but must be 1 or 2", p);
  const Value norm = p == 1 ? b.sum(b.abs(x), axes) : b.sqrt(b.sum(x * x, axes));
  return b.cast(b.select(b.equal(norm, 0), 0, x / norm), node.input(0).dtype());
}

Value response_norm(Builder& /*b*/, const Call& node) {
  require_rank(node.input(0), 2, INT32_MAX, "the input");
  const int64_t size = node.positive("size");
  return local_response_norm(node.input(0), 1, size, node.real("bias", 1),
                             node.real("alpha", 1e-4F) / static_cast<double>(size), node.real("beta", 0.75));
}

Value scale_image(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value bias = node.has("bias") ? per_channel(b, b.constant(node.tensor("bias")), x) : Value();
  return scale_and_shift(b, x, b.scalar(node.real("scale", 1), x.dtype()), bias);
}

}  // namespace

Value scale_and_shift(Builder& b, Value x, Value scale, Value bias) {
  if (scale) x = b.cast(x, scale.dtype()) * scale;
  return bias ? x + b.cast(bias, x.dtype()) : x;
}

Operators normalization_operators() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", group_norm},
      {"InstanceNormalization", instance_norm},
      {"LayerNormalization", layer_norm},
      {"LpNormalization", lp_norm},
      {"LRN", response_norm},
      {"ImageScaler", scale_image},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"RMSNormalization", rms_norm},
      {"SimplifiedLayerNormalization", rms_norm, "ONNX Runtime's name for RMSNormalization."},
  };
}

}  // namespace temper::onnx
