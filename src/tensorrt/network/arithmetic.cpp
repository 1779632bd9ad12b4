// Layers that work element by element, quantisation included.
#include <algorithm>

#include "tensorrt/network/emitter.h"

namespace temper::tensorrt {
namespace {

/// Unlike ONNX, TensorRT does not add axes to broadcast. With an implicit batch that would also misplace the batch.
Operands of_one_rank(const Emitter& e, Operands operands) {
  for (const Operand& x : operands) {
    if (x.rank() == operands[0].rank()) continue;
    fail(Code::kInvalidArgument, "its inputs have {} and {} axes, but must have the same number",
         operands[0].rank() - e.batch_axes, x.rank() - e.batch_axes);
  }
  return operands;
}

Operands activation(Emitter& e) {
  const auto& layer = e.settings<IActivationLayer>();
  const Operand x = e.in(0);
  const double alpha = layer.getAlpha();
  const double beta = layer.getBeta();
  const auto scaled = [&](const char* op) {  // alpha * op(beta * x)
    return e.op("Mul", {e.op(op, {e.op("Mul", {x, e.scalar(beta, x.dtype)})}), e.scalar(alpha, x.dtype)});
  };
  switch (layer.getActivationType()) {
    case ActivationType::kLEAKY_RELU:
      return {e.op("LeakyRelu", {x}, {{"alpha", alpha}})};
    case ActivationType::kELU:
      return {e.op("Elu", {x}, {{"alpha", alpha}})};
    case ActivationType::kSELU:
      return {e.op("Selu", {x}, {{"alpha", alpha}, {"gamma", beta}})};
    case ActivationType::kSOFTSIGN:
      return {e.op("Softsign", {x})};
    case ActivationType::kSOFTPLUS:
      return {scaled("Softplus")};
    case ActivationType::kCLIP:
      return {e.op("Clip", {x, e.scalar(alpha, x.dtype), e.scalar(beta, x.dtype)})};
    case ActivationType::kHARD_SIGMOID:
      return {e.op("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta}})};
    case ActivationType::kSCALED_TANH:
      return {scaled("Tanh")};
    case ActivationType::kTHRESHOLDED_RELU:
      return {e.op("ThresholdedRelu", {x}, {{"alpha", alpha}})};
    case ActivationType::kGELU_ERF:
      return {e.op("Gelu", {x})};
    case ActivationType::kGELU_TANH:
      return {e.op("Gelu", {x}, {{"approximate", "tanh"}})};
    default:
      return {e.op(entry_for(layer.getActivationType(), {"Relu", "Sigmoid", "Tanh"}), {x})};
  }
}

Operands element_wise(Emitter& e) {
  const ElementWiseOperation kind = e.settings<IElementWiseLayer>().getOperation();
  const Operands x = of_one_rank(e, kind == ElementWiseOperation::kPOW ? Operands{e.in(0), e.in(1)} : e.alike());
  if (kind != ElementWiseOperation::kFLOOR_DIV) {
    return {e.op(entry_for(kind, {"Add", "Mul", "Max", "Min", "Sub", "Div", "Pow", "", "And", "Or", "Xor", "Equal",
                                  "Greater", "Less"}),
                 x)};
  }
  if (is_real(x[0].dtype)) return {e.op("Floor", {e.op("Div", x)})};
  // Div rounds towards zero, but Mod has the divisor's sign.
  return {e.op("Div", {e.op("Sub", {x[0], e.op("Mod", x)}), x[1]})};
}

Operands unary(Emitter& e) {
  return {e.op(entry_for(e.settings<IUnaryLayer>().getOperation(),
                         {"Exp",   "Log",  "Sqrt", "Reciprocal", "Abs",   "Neg",   "Sin",   "Cos",   "Tan",
                          "Sinh",  "Cosh", "Asin", "Acos",       "Atan",  "Asinh", "Acosh", "Atanh", "Ceil",
                          "Floor", "Erf",  "Not",  "Sign",       "Round", "IsInf", "IsNaN"}),
               {e.in(0)})};
}

Operands choose(Emitter& e) {
  const Operands values = e.alike(1);
  return {e.op("Where", of_one_rank(e, {e.in(0), values[0], values[1]}))};
}

bool is_all_ones(const Weights& weights) {
  const auto* const values = static_cast<const float*>(weights.values);
  return weights.type == DataType::kFLOAT && values != nullptr && weights.count > 0 &&
         std::all_of(values, values + weights.count, [](float value) { return value == 1; });
}

Operands scale(Emitter& e) {
  const auto& layer = e.settings<IScaleLayer>();
  Operand x = e.in(0);
  Sizes shape;
  if (layer.getMode() != ScaleMode::kUNIFORM)
    shape.assign(x.shape.begin() + e.axis(layer.getChannelAxis(), x), x.shape.end());
  if (layer.getMode() == ScaleMode::kCHANNEL) std::fill(shape.begin() + 1, shape.end(), 1);
  const auto apply = [&](const char* op, const Weights& weights, WeightsRole role) {
    if (weights.count != 0) x = e.op(op, {x, e.weights(weights, shape, role, &x)});
  };
  apply("Mul", layer.getScale(), WeightsRole::kSCALE);
  apply("Add", layer.getShift(), WeightsRole::kSHIFT);
  // Batch norms are written with powers of 1, which would keep them from folding into their convolutions.
  if (!is_all_ones(layer.getPower())) apply("Pow", layer.getPower(), WeightsRole::kANY);
  return {x};
}

// ---- Quantisation

/// The operands and attributes that QuantizeLinear and DequantizeLinear share.
Operand linear_quantization(Emitter& e, const char* op, const Operand& x, DType real, DType quantized,
                            Attributes attributes) {
  const auto parameter = [&](int input) {
    Operand value = e.in(input);
    if (e.batch_axes > 0) value = e.element(value, 0);
    const bool is_per_axis = std::ranges::count(value.shape, 1) >= value.rank() - 1;
    if (is_fixed(value.shape) && volume(value.shape) == 1) return e.reshape(value, e.list({}));
    const bool is_blocked = value.rank() == x.rank() && value.rank() > 1 &&
                            (!is_per_axis || e.settings<IQuantizationLayer>().getAxis() < 0);
    return is_blocked ? value : e.reshape(value, e.list({-1}));
  };
  Operands operands = {x, e.cast(parameter(1), real)};
  if (e.has(2)) operands.push_back(e.cast(parameter(2), quantized));
  const Operand& scales = operands[1];
  if (scales.rank() == 1) attributes["axis"] = e.axis(e.settings<IQuantizationLayer>().getAxis(), x);
  if (scales.rank() == 1 && x.rank() == 1 && scales.shape[0] > 0 && scales.shape[0] < x.shape[0])
    attributes["block_size"] = x.shape[0] / scales.shape[0];
  for (int axis = 0; scales.rank() > 1 && axis < x.rank(); ++axis) {
    if (scales.shape[axis] == x.shape[axis] || scales.shape[axis] <= 0) continue;
    attributes["axis"] = axis;
    attributes["block_size"] = x.shape[axis] / scales.shape[axis];
  }
  return e.op(op, operands, attributes);
}

Operands quantize(Emitter& e) {
  const auto& types = e.layer->output_types;
  const DType to = dtype_of(types.contains(0) ? types.at(0) : e.settings<IQuantizeLayer>().getToType());
  const Operand x = e.in(0);
  return {linear_quantization(e, "QuantizeLinear", x, x.dtype, to, {{"output_dtype", element_code_of(to)}})};
}

Operands dequantize(Emitter& e) {
  Operand x = e.in(0);
  if (is_real(x.dtype)) x = e.cast(x, DType::kI8);  // Before there were INT8 constants, floats held the integers.
  const DType to = dtype_of(e.settings<IDequantizeLayer>().getToType());
  return {linear_quantization(e, "DequantizeLinear", x, to, x.dtype, {})};
}

/// Each block's scale maps its greatest magnitude to that of the type.
Operands dynamic_quantize(Emitter& e) {
  const auto& layer = e.settings<IDynamicQuantizeLayer>();
  const Operand x = e.cast(e.in(0), DType::kF32);
  const int axis = e.axis(layer.getAxis(), x);
  const int64_t block = layer.getBlockSize();
  const DType to = dtype_of(layer.getToType());
  const DType scale_type = dtype_of(layer.getScaleType());
  if (block < 1 || x.shape[axis] < 0 || x.shape[axis] % block != 0)
    fail(Code::kInvalidArgument, "an axis of size {} cannot be in blocks of {}", x.shape[axis], block);
  if (to != DType::kF4E2M1 && to != DType::kF8E4M3FN) fail(Code::kInvalidArgument, "its type must be kFP4 or kFP8");
  const Operand blocks = e.reshape(
      x, e.join_lists({e.sizes(x, 0, axis), e.list({x.shape[axis] / block, block}), e.sizes(x, axis + 1, x.rank())}));
  const Operand greatest = e.op("ReduceMax", {e.op("Abs", {blocks}), e.list({axis + 1})}, {{"keepdims", 0}});
  const Operand outer = e.has(1) ? e.cast(e.in(1), DType::kF32) : e.scalar(1, DType::kF32);
  const Operand ideal = e.op("Div", {greatest, e.scalar(to == DType::kF4E2M1 ? 6 : 448, DType::kF32)});
  const Operand stored = e.cast(e.op("Div", {ideal, outer}), scale_type);
  const Operand used = e.op("Mul", {e.cast(stored, DType::kF32), outer});
  const Operand safe = e.op("Where", {e.op("Equal", {used, e.scalar(0, DType::kF32)}), e.scalar(1, DType::kF32), used});
  return {
      e.op("QuantizeLinear", {x, safe}, {{"axis", axis}, {"block_size", block}, {"output_dtype", element_code_of(to)}}),
      stored};
}

}  // namespace

LowerTable arithmetic_layers() {
  return {{LayerType::kACTIVATION, activation},
          {LayerType::kELEMENTWISE, element_wise},
          {LayerType::kUNARY, unary},
          {LayerType::kSELECT, choose},
          {LayerType::kSCALE, scale},
          {LayerType::kPARAMETRIC_RELU, [](Emitter& e) { return Operands{e.op("PRelu", of_one_rank(e, e.alike()))}; }},
          {LayerType::kIDENTITY, [](Emitter& e) { return Operands{e.in(0)}; }},
          {LayerType::kCAST,
           [](Emitter& e) { return Operands{e.cast(e.in(0), dtype_of(e.settings<ICastLayer>().getToType()))}; }},
          {LayerType::kQUANTIZE, quantize},
          {LayerType::kDEQUANTIZE, dequantize},
          {LayerType::kDYNAMIC_QUANTIZE, dynamic_quantize}};
}

}  // namespace temper::tensorrt
