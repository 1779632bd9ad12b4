// The operators that ONNX Runtime's quantiser writes.
#include "import/layers/formulas.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/experts.h"
#include "import/onnx/operators/matrices.h"
#include "import/onnx/operators/quantization.h"
#include "import/onnx/operators/quantized_weights.h"
#include "import/onnx/operators/recurrent.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

/// The first `count` fields of `bits` along the last axis, lowest bits first.
Value unpack_fields(Builder& b, Value bytes, int64_t bits, const Dim& count) {
  if (bits != 2 && bits != 4 && bits != 8) fail(Code::kUnsupported, "bits is {}; 2, 4 and 8 are supported", bits);
  const int last = bytes.rank() - 1;
  const Value shifts = b.cast(b.arange(8 / bits) * b.dim(bits), DType::kU8);
  const Value fields =
      b.map(ScalarOp::kAnd, b.map(ScalarOp::kShiftRight, b.unsqueeze(bytes, {last + 1}), shifts), (1 << bits) - 1);
  const Dim stored = bytes.dim(last) * (8 / bits);
  const Value all = b.reshape(fields, joined(sizes_between(bytes.shape(), 0, last), {stored}));
  return b.cast(split_by_sizes(b, all, last, {count, stored - count}).front(), bits == 8 ? DType::kU8 : DType::kU4);
}

Value unpack_rows(Builder& b, Value bytes, int64_t bits, int64_t rows, const Dim& count) {
  return unpack_fields(b, b.reshape(bytes, {rows, floor_div(element_count(bytes.shape()), rows)}), bits, count);
}

/// `x` may be a vector.
Value times_transposed(Builder& b, Value x, Value weights) {
  const Value product = b.add(MatMul{}, {b.with_rank(x, std::max(x.rank(), 2)), weights});
  return x.rank() == 1 ? flatten(product) : product;
}

Value matmul_n_bits(Builder& b, const Call& node) {
  const int64_t bits = node.integer("bits", 4);
  if (node.flag("weight_prepacked"))
    fail(Code::kUnsupported, "weights that are packed for one processor are not supported");
  if (const std::optional<MatMulOperands> packed = packed_n_bits_operands(b, node))
    return node.plus_input(times_transposed(b, packed->x, packed->weights), 5);
  const int64_t rows = node.positive("N");
  const int64_t block_size = node.positive("block_size");
  const Dim blocks = ceil_div(node.positive("K"), block_size);
  Value codes = unpack_rows(b, node.input(1), bits, rows, node.positive("K"));
  const Value scales = b.reshape(node.input(2), {rows, blocks});
  Value zeros = b.scalar(1 << (bits - 1), codes.dtype());
  if (const Value given = node.optional_input(3)) {
    zeros = is_float(given.dtype()) ? b.reshape(given, {rows, blocks}) : unpack_rows(b, given, bits, rows, blocks);
    codes = b.cast(codes, zeros.dtype());
  }
  const auto by_group = [&](Value parameter) {
    return parameter.rank() == 0 ? parameter : b.take(parameter, node.input(4), 1);
  };
  const Value weights = node.has_input(4) ? b.add(Dequantize{}, {codes, by_group(scales), by_group(zeros)})
                                          : dequantize_blocks(b, codes, scales, zeros, 1, block_size);
  return node.plus_input(times_transposed(b, node.input(0), weights), 5);
}

/// What the codes of bitsandbytes stand for: a float with two bits of exponent, or quantiles of a normal distribution.
Reals bnb_levels(int64_t quant_type) {
  if (quant_type == 1) {
    return {-1,           -0.6961928010, -0.5250730515, -0.3949174881, -0.2844413817, -0.1847734302, -0.0910500363, 0,
            0.0795802996, 0.1609302014,  0.2461123019,  0.3379152417,  0.4407098293,  0.5626170039,  0.7229568362,  1};
  }
  if (quant_type != 0) fail(Code::kInvalidModel, "quant_type is {}, but must be 0 or 1", quant_type);
  Reals levels;
  for (const double sign : {1, -1}) {
    for (const double twelfths : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0}) levels.push_back(sign * twelfths / 12);
  }
  return levels;
}

Value matmul_bnb(Builder& b, const Call& node) {
  const Shape shape = {node.positive("N"), node.positive("K")};
  const Dim count = element_count(shape);
  const Value bytes = b.unsqueeze(flatten(node.input(1)), {1});
  const Value codes = flatten(reversed(b.cast(unpack_fields(b, bytes, 4, 2), DType::kI32), 1));  // High bits first.
  const Value levels =
      b.constant(tensor_of_doubles(node.input(0).dtype(), {16}, bnb_levels(node.integer("quant_type"))));
  const Value scales = b.take(flatten(node.input(2)), b.arange(count) / b.dim(node.positive("block_size")), 0);
  const Value used = split_by_sizes(b, codes, 0, {count, codes.dim(0) - count}).front();
  const Value weights = b.reshape(b.take(levels, used, 0) * scales, shape);
  return times_transposed(b, node.input(0), node.flag("transB", true) ? weights : swap_last_axes(weights));
}

Value gather_blocks(Builder& b, const Call& node) {
  const int rank = node.input(0).rank();
  const int gathered = resolve_axis(node.integer("gather_axis", 0), rank);
  int blocked = resolve_axis(node.integer("quantize_axis", 1), rank);
  const Value indices = from_start(node.input(1), node.input(0).dim(gathered));
  if (const Value table = packed_gather_table(b, node)) return b.take(table, indices, 0);
  // Where it can, it gathers first, so that only the rows that are wanted are unpacked.
  const bool gathers_first = gathered != blocked;
  if (blocked > gathered) blocked += indices.rank() - 1;
  const auto operand = [&](int index) {
    return gathers_first && node.has_input(index) ? b.take(node.input(index), indices, gathered)
                                                  : node.optional_input(index);
  };
  Value codes = operand(0);
  const Value scales = operand(2);
  Value zeros = operand(3);
  if (codes.dtype() == DType::kU8) {
    const int64_t bits = node.positive("bits", 4);
    codes = unpack_fields(b, codes, bits, codes.shape().back() * (8 / bits));
    zeros = zeros ? unpack_fields(b, zeros, bits, scales.shape().back()) : b.scalar(1 << (bits - 1), codes.dtype());
  }
  if (!zeros) zeros = b.scalar(0, codes.dtype());
  const int64_t block_size = node.integer("block_size", 128);
  const Value values = block_size > 0 ? dequantize_blocks(b, codes, scales, zeros, blocked, block_size)
                                      : b.add(Dequantize{}, {codes, scales, zeros});
  return gathers_first ? values : b.take(values, indices, gathered);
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
Value linear_binary(Builder& b, const Call& node) {
  return quantized_output(b, node, 6, b.map(kOp, dequantized_input(b, node, 0), dequantized_input(b, node, 3)));
}

Value linear_sigmoid(Builder& b, const Call& node) {
  return quantized_output(b, node, 3, b.sigmoid(dequantized_input(b, node, 0)));
}

Value linear_leaky_relu(Builder& b, const Call& node) {
  return quantized_output(b, node, 3, leaky_relu(dequantized_input(b, node, 0), node.real("alpha", 0.01)));
}

Value linear_global_mean(Builder& b, const Call& node) {
  const Value x = dequantized_input(b, node, 0);
  require_rank(x, 3, INT32_MAX, "the input");
  return quantized_output(
      b, node, 3, b.mean(x, node.flag("channels_last") ? axis_range(1, x.rank() - 1) : axis_range(2, x.rank())));
}

Value linear_mean_pool(Builder& b, const Call& node) {
  const Value x = dequantized_input(b, node, 0);
  const bool is_channels_last = node.flag("channels_last");
  const Value y = import_as("AveragePool", b, node, {is_channels_last ? b.to_channels_first(x) : x}).front().tensor;
  return quantized_output(b, node, 3, is_channels_last ? b.to_channels_last(y) : y);
}

Value linear_softmax(Builder& b, const Call& node) {
  const Value x = dequantized_input(b, node, 0);
  const int axis = node.axis(x.rank(), -1);
  // Before opset 13, all axes from `axis` on are one.
  const Shape flat =
      joined(sizes_between(x.shape(), 0, axis), {element_count(sizes_between(x.shape(), axis, x.rank()))});
  const Value y = b.add(Softmax{axis}, {node.integer("opset") < 13 ? b.reshape(x, flat) : x});
  return quantized_output(b, node, 3, b.reshape(y, x.shape()));
}

Value linear_where(Builder& b, const Call& node) {
  const Value y = b.select(node.input(0), dequantized_input(b, node, 1), dequantized_input(b, node, 4));
  return quantized_output(b, node, 7, y);
}

Value linear_concat(Builder& b, const Call& node) {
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
      {"DynamicQuantizeLSTM", dynamic_quantize_lstm},
      {"DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"GatherBlockQuantized", gather_blocks},
      {"MatMulBnb4", matmul_bnb},
      {"MatMulIntegerToFloat", matmul_integer_to_float},
      {"MatMulNBits", matmul_n_bits, "2, 4 and 8 bits."},
      {"QGemm", quantized_gemm},
      {"QLinearAdd", linear_binary<ScalarOp::kAdd>},
      {"QLinearAveragePool", linear_mean_pool},
      {"QLinearConcat", linear_concat},
      {"QLinearGlobalAveragePool", linear_global_mean},
      {"QLinearLeakyRelu", linear_leaky_relu},
      {"QLinearMul", linear_binary<ScalarOp::kMul>},
      {"QLinearSigmoid", linear_sigmoid},
      {"QLinearSoftmax", linear_softmax},
      {"QLinearWhere", linear_where},
      {"QMoE", quantized_mixture_of_experts, "Integer weights; zero points only by block; not `use_sparse_mixer`."},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace temper::onnx
