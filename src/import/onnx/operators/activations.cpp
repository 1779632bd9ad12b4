#include "import/onnx/operators/activations.h"

#include <algorithm>
#include <cctype>

#include "import/layers/formulas.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/reductions.h"

namespace temper::onnx {
namespace {

Value hard_sigmoid(Builder& b, Value x, double alpha, double beta) { return b.clamp(x * alpha + beta, 0, 1); }

constexpr std::array kActivations = {
    Activation{"Affine", 2, {1, 0}, [](Builder&, Value x, double alpha, double beta) { return x * alpha + beta; }},
    Activation{"Celu", 1, {1}, [](Builder&, Value x, double alpha, double) { return elu(x / alpha, 1) * alpha; }},
    Activation{"Clip", 2, {}, [](Builder& b, Value x, double low, double high) { return b.clamp(x, low, high); }},
    Activation{"Elu", 1, {1}, [](Builder&, Value x, double alpha, double) { return elu(x, alpha); }},
    Activation{"HardSigmoid", 2, {0.2, 0.5}, hard_sigmoid},
    Activation{
        "HardSwish", 0, {}, [](Builder& b, Value x, double, double) { return x * hard_sigmoid(b, x, 1.0 / 6, 0.5); }},
    Activation{"LeakyRelu", 1, {0.01}, [](Builder&, Value x, double alpha, double) { return leaky_relu(x, alpha); }},
    Activation{"Mish", 0, {}, [](Builder& b, Value x, double, double) { return x * b.tanh(softplus(x)); }},
    Activation{"Relu", 0, {}, [](Builder& b, Value x, double, double) { return b.max(x, 0); }},
    Activation{"ScaledTanh",
               2,
               {1, 1},
               [](Builder& b, Value x, double alpha, double beta) { return b.tanh(x * beta) * alpha; }},
    Activation{"Sigmoid", 0, {}, [](Builder& b, Value x, double, double) { return b.sigmoid(x); }},
    Activation{"Softplus", 0, {}, [](Builder&, Value x, double, double) { return softplus(x); }},
    Activation{"Softsign", 0, {}, [](Builder&, Value x, double, double) { return softsign(x); }},
    Activation{"Swish",
               1,
               {1},
               [](Builder& b, Value x, double alpha, double) { return x * b.sigmoid(alpha == 1 ? x : x * alpha); }},
    Activation{"Tanh", 0, {}, [](Builder& b, Value x, double, double) { return b.tanh(x); }},
    Activation{"ThresholdedRelu",
               1,
               {1},
               [](Builder& b, Value x, double alpha, double) { return b.select(b.less(alpha, x), x, 0); }},
};

Value activation(Builder& b, const Call& node) {
  Activation function = Activation::named(node.op());
  for (int i = 0; i < function.parameter_count; ++i)
    function.parameters[i] = node.real(i == 0 ? "alpha" : "beta", function.parameters[i]);
  return function(b, node.input(0));
}

Value scaled_elu(Builder& /*b*/, const Call& node) { return selu_of(node.input(0), node, ""); }

Value gelu_of(Builder& b, const Call& node, Value x) {
  const bool is_exact = node.choice("approximate", {"none", "tanh"}) == "none";
  return b.map(is_exact ? ScalarOp::kGelu : ScalarOp::kGeluTanh, {x});
}

Value gelu(Builder& b, const Call& node) { return gelu_of(b, node, node.input(0)); }

Value swish_of(Builder& b, const Call& node, Value x) {
  Activation swish = Activation::named("Swish");
  swish.parameters[0] = node.real("alpha", 1);
  return swish(b, x);
}

/// The first input, activated, times the second.
template <Value (*kGate)(Builder&, const Call&, Value)>
Value gated_unit(Builder& b, const Call& node) {
  const Value gate = node.input(0);
  const Value x = node.input(1);
  require_rank(x, gate.rank(), "the gated input");
  for (int axis = 0; axis < x.rank(); ++axis)
    b.require_equal(gate.dim(axis), x.dim(axis), "the gate has a size {} where the gated input has {}");
  return b.cast(kGate(b, node, b.at_least_f32(gate)) * b.at_least_f32(x), x.dtype());
}

Value parametric_relu(Builder& b, const Call& node) {
  const Value x = node.input(0);
  Value slope = node.input(1);
  if (node.opset() < 7 && slope.rank() == 1 && x.rank() > 2) slope = b.along_axis(slope, 1, x.rank());
  return leaky_relu(x, slope);
}

Value shrink(Builder& b, const Call& node) {
  const Value x = is_float(node.input(0).dtype()) ? node.input(0) : b.cast(node.input(0), DType::kF64);
  const double limit = node.real("lambd", 0.5);
  const double bias = node.real("bias", 0);
  return b.cast(b.select(b.less(x, -limit), x + bias, b.select(b.less(limit, x), x - bias, 0)), node.input(0).dtype());
}

Value softmax(Builder& b, Value x, int axis) { return b.add(Softmax{axis}, {x}); }

Value wide_log_softmax(Builder& b, Value x, int axis) {
  return b.cast(log_softmax(b.at_least_f32(x), axis), x.dtype());
}

Value hardmax(Builder& b, Value x, int axis) {
  return b.cast(b.equal(b.arange(x.dim(axis), axis, x.rank()), first_extreme(b, x, axis, Combine::kMax)), x.dtype());
}

/// Before opset 13, these take all axes from `axis` on as one.
template <Value (*kAlongAxis)(Builder&, Value, int)>
Value over_classes(Builder& b, const Call& node) {
  const Value x = node.input(0);
  if (node.opset() >= 13) return kAlongAxis(b, x, node.axis(x.rank(), -1));
  const int axis = node.axis(x.rank(), x.rank() == 1 ? 0 : 1);
  const Shape rows =
      joined(sizes_between(x.shape(), 0, axis), {element_count(sizes_between(x.shape(), axis, x.rank()))});
  return b.reshape(kAlongAxis(b, b.reshape(x, rows), axis), x.shape());
}

}  // namespace

Activation Activation::named(std::string_view name) {
  const auto same_letter = [](unsigned char x, unsigned char y) { return std::tolower(x) == std::tolower(y); };
  for (const Activation& activation : kActivations) {
    if (std::ranges::equal(activation.name, name, same_letter)) return activation;
  }
  fail(Code::kInvalidModel, "{} is not an activation function", quote(name));
}

Value selu_of(Value x, const Call& node, const std::string& prefix) {
  return elu(x, node.real(prefix + "alpha", 1.6732632423543772)) * node.real(prefix + "gamma", 1.0507009873554805);
}

Operators activation_operators() {
  Operators operators = {
      {"GeGLU", gated_unit<gelu_of>},
      {"Gelu", gelu},
      {"Hardmax", over_classes<hardmax>},
      {"LogSoftmax", over_classes<wide_log_softmax>},
      {"PRelu", parametric_relu},
      {"Selu", scaled_elu},
      {"Shrink", shrink},
      {"Softmax", over_classes<softmax>},
      {"SwiGLU", gated_unit<swish_of>},
  };
  for (const Activation& function : kActivations) {
    if (function.name != "Clip") operators.emplace_back(function.name, activation);  // Clip's bounds may be inputs.
  }
  return operators;
}

}  // namespace temper::onnx
