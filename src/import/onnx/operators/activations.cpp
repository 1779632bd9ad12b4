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
  function.parameters = {node.real("alpha", function.parameters[0]), node.real("beta", function.parameters[1])};
  return function(b, node.input(0));
}

Value scaled_elu(Builder& /*b*/, const Call& node) {
  return elu(node.input(0), node.real("alpha", 1.6732632423543772)) * node.real("gamma", 1.0507009873554805);
}

Value gelu(Builder& b, const Call& node) {
  const bool is_exact = node.choice("approximate", {"none", "tanh"}) == "none";
  return b.map(is_exact ? ScalarOp::kGelu : ScalarOp::kGeluTanh, {node.input(0)});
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

Operators activation_operators() {
  Operators operators = {
      {"Gelu", gelu},
      {"Hardmax", over_classes<hardmax>},
      {"LogSoftmax", over_classes<wide_log_softmax>},
      {"PRelu", parametric_relu},
      {"Selu", scaled_elu},
      {"Shrink", shrink},
      {"Softmax", over_classes<softmax>},
  };
  for (const Activation& function : kActivations) {
    if (function.name != "Clip") operators.emplace_back(function.name, activation);  // Its limits may be inputs.
  }
  return operators;
}

}  // namespace temper::onnx
