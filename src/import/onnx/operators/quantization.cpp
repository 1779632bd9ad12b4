#include "import/onnx/operators/quantization.h"

#include <algorithm>

#include "import/onnx/operators.h"
#include "import/onnx/operators/convolutions.h"
#include "import/onnx/operators/quantized_weights.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

/// A scale or zero point for the whole tensor, or for each position along `axis`.
Value per_axis(Builder& b, Value parameter, Value x, int64_t axis) {
  if (element_count(parameter.shape()) == 1) return as_scalar(parameter);
  if (parameter.rank() == x.rank() && x.rank() > 1) return parameter;
  const int along = resolve_axis(axis, x.rank());
  // An open length may turn out to be 1.
  if (!element_count(parameter.shape()).is_constant()) parameter = b.broadcast(flatten(parameter), {x.dim(along)});
  return b.along_axis(parameter, along, x.rank());
}

/// Applies `op` to `x`, the scale and the zero point. Whole blocks get an axis of their own, so that nothing is
/// repeated.
Value by_blocks(Builder& b, const Op& op, Values operands, int axis, int64_t block_size) {
  const Value x = operands[0];
  const Dim blocks = ceil_div(x.dim(axis), block_size);
  const bool is_whole = blocks * block_size == x.dim(axis);
  for (Value* parameter : {&operands[1], &operands[2]}) {
    if (parameter->rank() == 0) continue;
    require_rank(*parameter, x.rank(), "a blocked scale or zero point");
    b.require_equal(parameter->dim(axis), blocks, "there are parameters for {} blocks, but the input has {}");
    *parameter = is_whole ? b.unsqueeze(*parameter, {axis + 1})
                          : b.take(*parameter, b.arange(x.dim(axis)) / b.dim(block_size), axis);
  }
  if (is_whole) {
    operands[0] = b.reshape(x, joined(joined(sizes_between(x.shape(), 0, axis), {blocks, block_size}),
                                      sizes_between(x.shape(), axis + 1, x.rank())));
  }
  return b.reshape(b.add(op, operands), x.shape());
}

Value apply_linear(Builder& b, const Call& node, const Op& op, Value x, Value scale, Value zero_point) {
  if (node.integer("block_size", 0) > 0)
    return by_blocks(b, op, {x, scale, zero_point}, node.axis(x.rank(), 1), node.integer("block_size"));
  const int64_t axis = node.integer("axis", x.rank() == 1 ? 0 : 1);
  return b.add(op, {x, per_axis(b, scale, x, axis), per_axis(b, zero_point, x, axis)});
}

Value quantized_matmul(Builder& b, const Call& node) {
  return quantized_output(b, node, 6, b.matmul(dequantized_input(b, node, 0, -2), dequantized_input(b, node, 3, -1)));
}

Value quantized_convolution(Builder& b, const Call& node) {
  const Value bias = dequantized_bias(b, node, 8);
  return quantized_output(b, node, 6,
                          convolve(b, node, dequantized_input(b, node, 0, 1), dequantized_input(b, node, 3, 0), bias));
}

bool is_zero(Value zero_point) {
  return !zero_point ||
         (zero_point.constant() != nullptr &&
          std::ranges::all_of(to_ints(*zero_point.constant()), [](int64_t value) { return value == 0; }));
}

Value matmul_integer(Builder& b, const Call& node) {
  return integer_matmul(b, node.input(0), node.input(1), node.optional_input(2), node.optional_input(3));
}

// Multiplying out (x - p) (w - q) keeps the convolutions in 8 bits. Convolving ones leaves out the padding.
Value convolve_integers(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value w = node.input(1);
  require_rank(x, 3, INT32_MAX, "the input");
  const auto less_weight_zero = [&](Value image) {
    const Value product = convolve(b, node, image, w, {});
    if (is_zero(node.optional_input(3))) return product;
    const int64_t groups = node.positive("group", 1);
    const Value sums =
        convolve(b, node, image, b.full(joined({groups}, sizes_between(w.shape(), 1, w.rank())), 1, w.dtype()), {});
    const Value spread = groups == 1 ? sums : b.take(sums, b.arange(w.dim(0)) / b.dim(floor_div(w.dim(0), groups)), 1);
    return product - spread * per_axis(b, b.cast(node.input(3), DType::kI32), product, 1);
  };
  if (is_zero(node.optional_input(2))) return less_weight_zero(x);
  const Value ones = b.full(joined({1}, sizes_between(x.shape(), 1, x.rank())), 1, x.dtype());
  return less_weight_zero(x) - less_weight_zero(ones) * b.cast(as_scalar(node.input(2)), DType::kI32);
}

Values dynamic_quantize(Builder& b, const Call& node) {
  const Quantized result = quantize_dynamically(b, node.input(0));
  return {result.values, result.scale, result.zero_point};
}

}  // namespace

Value quantize_linear(Builder& b, const Call& node) {
  const Value scale = node.input(1);
  const DType precision =
      node.dtype("precision", bit_width(scale.dtype()) >= 16 && is_float(scale.dtype()) ? scale.dtype() : DType::kF32);
  const DType dtype = node.dtype("output_dtype", node.has_input(2) ? node.input(2).dtype() : DType::kU8);
  const Value zero_point = node.has_input(2) ? node.input(2) : b.scalar(0, dtype);
  if (zero_point.dtype() != dtype)
    fail(Code::kInvalidModel, "output_dtype is {}, but the zero point is {}", dtype, zero_point.dtype());
  return apply_linear(b, node, Quantize{node.flag("saturate", true)}, b.cast(node.input(0), precision),
                      b.cast(scale, precision), zero_point);
}

Value dequantize_linear(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value scale = node.input(1);
  const DType dtype = node.dtype("output_dtype", bit_width(scale.dtype()) >= 16 ? scale.dtype() : DType::kF32);
  const Value wide_scale = b.cast(scale, dtype);
  const Value zero_point = node.has_input(2) ? node.input(2) : b.scalar(0, x.dtype());
  if (const int64_t block_size = node.integer("block_size", 0); block_size > 0) {
    if (const Value weights = packed_block_weights(b, x, wide_scale, zero_point, node.axis(x.rank(), 1), block_size))
      return weights;
  }
  return apply_linear(b, node, Dequantize{}, x, wide_scale, zero_point);
}

Value dequantized_input(Builder& b, const Call& node, int first, int64_t axis) {
  const Value x = node.input(first);
  const Value zero_point = node.has_input(first + 2) ? node.input(first + 2) : b.scalar(0, x.dtype());
  return b.add(Dequantize{},
               {x, per_axis(b, b.cast(node.input(first + 1), DType::kF32), x, axis), per_axis(b, zero_point, x, axis)});
}

Value dequantized_bias(Builder& b, const Call& node, int index) {
  if (!node.has_input(index)) return {};
  const Value bias = node.input(index);
  const Value scale = b.cast(as_scalar(node.input(1)) * flatten(node.input(4)), DType::kF32);
  return b.add(Dequantize{}, {bias, per_axis(b, scale, bias, -1), b.scalar(0, bias.dtype())});
}

Value quantized_output(Builder& b, const Call& node, int first, Value y) {
  const Value zero_point =
      node.has_input(first + 1) ? as_scalar(node.input(first + 1)) : b.scalar(0, node.input(0).dtype());
  return b.add(Quantize{}, {y, as_scalar(b.cast(node.input(first), DType::kF32)), zero_point});
}

Value dequantize_blocks(Builder& b, Value x, Value scale, Value zero_point, int axis, int64_t block_size) {
  return by_blocks(b, Dequantize{}, {x, scale, zero_point}, axis, block_size);
}

Quantized quantize_dynamically(Builder& b, Value x) {
  const Axes all = axis_range(0, x.rank());
  const Value low = b.min(b.reduce(Combine::kMin, x, all, KeepDims::kNo), 0);
  const Value high = b.max(b.reduce(Combine::kMax, x, all, KeepDims::kNo), 0);
  const Value scale = b.select(b.equal(low, high), 1, (high - low) / 255);
  const Value zero_point = b.cast(b.round(b.clamp(-low / scale, 0, 255)), DType::kU8);
  return {b.add(Quantize{}, {x, scale, zero_point}), scale, zero_point};
}

// Multiplying out (x - p) (w - q) keeps the product in 8 bits.
Value integer_matmul(Builder& b, Value x, Value w, Value x_zero, Value w_zero) {
  const Value left = x.rank() == 1 ? b.with_rank(x, 2) : x;
  const Value right = w.rank() == 1 ? b.unsqueeze(w, {1}) : w;
  Value product = b.matmul(left, right);
  const auto wide = [&](Value narrow) { return b.cast(narrow, DType::kI32); };
  Value column_sums = b.sum(wide(right), {right.rank() - 2});
  if (!is_zero(w_zero)) {
    const Value zero = wide(per_axis(b, w_zero, right, -1));
    product = product - b.sum(wide(left), {left.rank() - 1}) * zero;
    column_sums = column_sums - zero * size_as(b, left.shape().back(), DType::kI32);
  }
  if (!is_zero(x_zero)) product = product - wide(per_axis(b, x_zero, left, -2)) * column_sums;
  if (x.rank() == 1) product = b.squeeze(product, {product.rank() - 2});
  return w.rank() == 1 ? b.squeeze(product, {product.rank() - 1}) : product;
}

Operators quantization_operators() {
  return {
      {"ConvInteger", convolve_integers},          {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize}, {"MatMulInteger", matmul_integer},
      {"QLinearConv", quantized_convolution},      {"QLinearMatMul", quantized_matmul},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace temper::onnx
