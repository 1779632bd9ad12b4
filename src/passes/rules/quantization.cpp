// The canonical form of a quantised graph, which suits every device.
#include <algorithm>

#include "passes/grids.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "passes/weights.h"

namespace temper {
namespace {

// quantize(constant) -> constant: the weights of a model that was trained with quantisation are stored small
std::optional<Value> fold_quantized_weights(Builder& b, const Match<Quantize>& quantize) {
  const DType dtype = quantize.type().dtype;
  if (!are_constants(quantize.inputs) || !(is_integer(dtype) || is_fp8(dtype))) return std::nullopt;
  return quantize.op.expand(b, quantize.inputs);
}

// dequantize(constant i32) -> constant: a bias gains nothing by staying an integer
std::optional<Value> fold_quantized_bias(Builder& b, const Match<Dequantize>& dequantize) {
  if (!are_constants(dequantize.inputs) || dequantize.input(0).dtype() != DType::kI32) return std::nullopt;
  return dequantize.op.expand(b, dequantize.inputs);
}

// quantize(dequantize(x)) -> x, with the same scale and zero point
std::optional<Value> cancel_requantization(Builder& /*b*/, const Match<Quantize>& quantize) {
  const std::optional<Grid> grid = grid_of(quantize.inputs);
  if (!grid || dequantized_grid(quantize.input(0)) != grid) return std::nullopt;
  return quantize.input(0).operand(0);
}

// gemm(dequantize(x), dequantize(w as u8)) -> the same with w as i8. Every device multiplies signed weights, so plans
// can then share them with the portable graph.
std::optional<Value> make_weights_signed(Builder& b, const Site& site) {
  if (!is_gemm(site.op) || site.input(0).produced_by<Dequantize>() == nullptr) return std::nullopt;
  const Value w = site.input(1);
  if (w.produced_by<Dequantize>() == nullptr || !are_constants(operands_of(w)) || w.operand(0).dtype() != DType::kU8)
    return std::nullopt;
  const auto shifted = [&](int operand) { return b.constant(as_signed_bytes(*w.operand(operand).constant())); };
  return b.add(site.op, {site.input(0), b.add(Dequantize{}, {shifted(0), w.operand(1), shifted(2)})});
}

}  // namespace

Rules quantization_rules() {
  return {TEMPER_RULE(fold_quantized_weights), TEMPER_RULE(fold_quantized_bias), TEMPER_RULE(cancel_requantization),
          TEMPER_RULE(make_weights_signed)};
}

}  // namespace temper
