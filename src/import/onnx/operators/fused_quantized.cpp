// The operators that ONNX Runtime's quantiser writes.
#include "import/layers/formulas.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/matrices.h"
#include "import/onnx/operators/quantization.h"

namespace temper::onnx {
namespace {

/// The first `count` fields of `bits` in each of `rows`, lowest bits first.
Value unpack_fields(Builder& b, Value bytes, int64_t bits, int64_t rows, const Dim& count) {
  const Dim row_bytes = floor_div(element_count(bytes.shape()), rows);
  const Value shifts = b.cast(b.arange(8 / bits) * b.dim(bits), DType::kU8);
  const Value fields = b.map(
      ScalarOp::kAnd, b.map(ScalarOp::kShiftRight, b.reshape(bytes, {rows, row_bytes, 1}), shifts), (1 << bits) - 1);
  const Dim stored = row_bytes * (8 / bits);
  const Value first = split_by_sizes(b, b.reshape(fields, {rows, stored}), 1, {count, stored - count}).front();
  return b.cast(first, bits == 8 ? DType::kU8 : DType::kU4);
}

Value matmul_n_bits(Builder& b, const Call& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail(Code::kUnsupported, "bits is {}; 2, 4 and 8 are supported", bits);
  if (node.flag("weight_prepacked"))
    fail(Code::kUnsupported, "weights that are packed for one processor are not supported");
  const int64_t rows = node.positive("N");
  const int64_t block_size = node.positive("block_size");
  const Dim blocks = ceil_div(node.positive("K"), block_size);
  Value codes = unpack_fields(b, node.input(1), bits, rows, node.positive("K"));
  const Value scales = b.reshape(node.input(2), {rows, blocks});
  Value zeros = b.scalar(1 << (bits - 1), codes.dtype());
  if (const Value given = node.optional_input(3)) {
    zeros = is_float(given.dtype()) ? b.reshape(given, {rows, blocks}) : unpack_fields(b, given, bits, rows, blocks);
    codes = b.cast(codes, zeros.dtype());
  }
  const auto by_group = [&](Value parameter) {
    return parameter.rank() == 0 ? parameter : b.take(parameter, node.input(4), 1);
  };
  const Value weights = node.has_input(4) ? b.add(Dequantize{}, {codes, by_group(scales), by_group(zeros)})
                                          : dequantize_blocks(b, codes, scales, zeros, 1, block_size);
  const Value x = node.input(0);
  const Value product = b.add(MatMul{}, {b.with_rank(x, std::max(x.rank(), 2)), weights});
  return node.plus_input(x.rank() == 1 ? flatten(product) : product, 5);
}

Value matmul_integer_to_float(Builder& b, const Call& node) {
  const Value product = integer_matmul(b, node.input(0), node.input(1), node.optional_input(4), node.optional_input(5));
  return node.plus_input(b.cast(product, node.input(2).dtype()) * (node.input(2) * node.input(3)), 6);
}

Value dynamic_quantize_matmul(Builder& b, const Call& node) {
  const Quantized x = quantize_dynamically(b, node.input(0));
  const Value product = integer_matmul(b, x.values, node.input(1), x.zero_point, node.optional_input(3));
  return node.plus_input(b.cast(product, x.scale.dtype()) * (x.scale * node.input(2)), 4);
}

template <ScalarOp kOp>
Value binary(Builder& b, const Call& node) {
  return quantized_output(b, node, 6, b.map(kOp, dequantized_input(b, node, 0), dequantized_input(b, node, 3)));
}

Value sigmoid(Builder& b, const Call& node) {
  return quantized_output(b, node, 3, b.sigmoid(dequantized_input(b, node, 0)));
}

Value leaky(Builder& b, const Call& node) {
  return quantized_output(b, node, 3, leaky_relu(dequantized_input(b, node, 0), node.real("alpha", 0.01)));
}

Value global_mean(Builder& b, const Call& node) {
  const Value x = dequantized_input(b, node, 0);
  require_rank(x, 3, INT32_MAX, "the input");
  return quantized_output(
      b, node, 3, b.mean(x, node.flag("channels_last") ? axis_range(1, x.rank() - 1) : axis_range(2, x.rank())));
}

Value concat(Builder& b, const Call& node) {
  Values parts = {dequantized_input(b, node, 2)};
  for (int first = 5; first < node.input_count(); first += 3) parts.push_back(dequantized_input(b, node, first));
  return quantized_output(b, node, 0, b.concat(parts, node.axis(parts.front().rank(), {})));
}

Value quantized_gemm(Builder& b, const Call& node) {
  const Value x = dequantized_input(b, node, 0);
  const Value w = dequantized_input(b, node, 3, node.flag("transB") ? 0 : 1);
  const Value product =
      b.add(MatMul{}, {node.flag("transA") ? swap_last_axes(x) : x, node.flag("transB") ? w : swap_last_axes(w)});
  const Value result =
      scaled(node.has_input(6) ? product + dequantized_bias(b, node, 6) : product, node.real("alpha", 1));
  return node.has_input(7) ? quantized_output(b, node, 7, result) : result;
}

}  // namespace

Operators fused_quantized_operators() {
  return {
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"MatMulIntegerToFloat", matmul_integer_to_float},
      {"MatMulNBits", matmul_n_bits, "2, 4 and 8 bits."},
      {"QGemm", quantized_gemm},
      {"QLinearAdd", binary<ScalarOp::kAdd>},
      {"QLinearConcat", concat},
      {"QLinearGlobalAveragePool", global_mean},
      {"QLinearLeakyRelu", leaky},
      {"QLinearMul", binary<ScalarOp::kMul>},
      {"QLinearSigmoid", sigmoid},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace temper::onnx
