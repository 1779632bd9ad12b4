#include "passes/axis_orders.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace temper {
namespace {

// transpose(transpose(x, p), q) -> transpose(x, p[q])
std::optional<Value> merge_transposes(Builder& b, const Match<Transpose>& outer) {
  const Value x = outer.input(0);
  if (is_identity_order(outer.op.order)) return x;
  const auto* inner = x.produced_by<Transpose>();
  if (inner == nullptr) return std::nullopt;
  return b.transpose(x.operand(0), permute(inner->order, outer.op.order));
}

// reshape(transpose(x)) -> transpose(reshape(x))
std::optional<Value> reshape_before_transpose(Builder& b, const Match<Reshape>& reshape) {
  const auto* transpose = reshape.input(0).produced_by<Transpose>();
  if (transpose == nullptr) return std::nullopt;
  const Value x = reshape.input(0).operand(0);
  const std::optional<Axes> order = order_after_reshape(x.shape(), transpose->order, reshape.op.shape);
  if (!order) return std::nullopt;
  return b.transpose(b.reshape(x, permute(reshape.op.shape, inverse_order(*order))), *order);
}

// transpose(reshape(transpose(x))) -> reshape(transpose(x)), as in a channel or pixel shuffle
std::optional<Value> merge_transposes_across_reshape(Builder& b, const Match<Transpose>& outer) {
  if (outer.input(0).produced_by<Reshape>() == nullptr) return std::nullopt;
  const Value transposed = outer.input(0).operand(0);
  const auto* inner = transposed.produced_by<Transpose>();
  if (inner == nullptr) return std::nullopt;
  // Read backwards, the reshape follows a transpose.
  const Shape& result = outer.type().shape;
  const std::optional<Axes> back = order_after_reshape(result, inverse_order(outer.op.order), transposed.shape());
  if (!back) return std::nullopt;
  return b.reshape(b.transpose(transposed.operand(0), permute(inner->order, inverse_order(*back))), result);
}

// layer_norm(flatten(transpose(x))) -> flatten(layer_norm(transpose(x))), so that the transpose can pass a group norm
std::optional<Value> normalise_before_flattening(Builder& b, const Match<LayerNorm>& norm) {
  const Value flat = norm.input(0);
  if (flat.produced_by<Reshape>() == nullptr || norm.op.axes != Axes{2}) return std::nullopt;
  const Value x = flat.operand(0);
  const auto* transpose = x.produced_by<Transpose>();
  const std::optional<Shape> split = transpose != nullptr ? shape_in_groups(x.shape(), flat.shape()) : std::nullopt;
  if (!split || !order_after_reshape(x.operand(0).shape(), transpose->order, *split)) return std::nullopt;
  const LayerNorm wider{axis_range(2, count_of(*split)), norm.op.epsilon};
  return b.reshape(b.add(wider, {b.reshape(x, *split)}), flat.shape());
}

bool is_linear_layer(Value weights) { return weights.constant() != nullptr && weights.rank() == 2; }

// matmul(transpose(x), w) -> transpose(matmul(x, w)), if only the rows change their order
std::optional<Value> matmul_before_transpose(Builder& b, const Match<MatMul>& matmul) {
  const Value x = matmul.input(0);
  const auto* transpose = x.produced_by<Transpose>();
  if (transpose == nullptr || transpose->order.back() != x.rank() - 1 || !is_linear_layer(matmul.input(1))) {
    return std::nullopt;
  }
  return b.transpose(b.add(matmul.op, {x.operand(0), matmul.input(1)}), transpose->order);
}

// reshape(matmul(reshape(x), w) + c) -> matmul(reshape(x), w) + c, for a linear layer that was flattened to a matrix
std::optional<Value> unflatten_linear_layer(Builder& b, const Match<Reshape>& reshape) {
  const Value result = reshape.input(0);
  const bool has_bias = is_map(result, ScalarOp::kAdd) && is_channel_constant(result.operand(1));
  const Value product = has_bias ? result.operand(0) : result;
  if (product.produced_by<MatMul>() == nullptr || product.rank() != 2 || !is_linear_layer(product.operand(1)) ||
      product.operand(0).produced_by<Reshape>() == nullptr || !reshape.is_used_once(result) ||
      !reshape.is_used_once(product) || reshape.type().rank() < 3 || product.dim(1) == 0 ||
      product.type() != result.type() || reshape.op.shape.back() != product.dim(1)) {
    return std::nullopt;
  }
  Shape rows = reshape.op.shape;
  rows.back() = product.operand(0).dim(1);
  const Value unflattened = b.add(MatMul{}, {b.reshape(product.operand(0), rows), product.operand(1)});
  return has_bias ? unflattened + result.operand(1) : unflattened;
}

// transpose(x) -> reshape(x), if only axes of size 1 move
std::optional<Value> transpose_as_reshape(Builder& b, const Match<Transpose>& transpose) {
  if (!keeps_memory_order(transpose.input(0).shape(), transpose.op.order)) return std::nullopt;
  return b.reshape(transpose.input(0), transpose.type().shape);
}

}  // namespace

Rules transpose_rules() {
  return {TEMPER_RULE(merge_transposes),
          TEMPER_RULE(reshape_before_transpose),
          TEMPER_RULE(merge_transposes_across_reshape),
          TEMPER_RULE(normalise_before_flattening),
          TEMPER_RULE(matmul_before_transpose),
          TEMPER_RULE(unflatten_linear_layer)};
}

Rules late_transpose_rules() { return {TEMPER_RULE(transpose_as_reshape)}; }

}  // namespace temper
