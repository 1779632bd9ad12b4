// A gated linear unit is often exported as one layer, whose two halves are then multiplied. As two layers, the second's
// epilogue does that, and a third less goes through memory.
#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace temper {
namespace {

/// The slice that `value` is a function of, element by element, if there is just one.
std::optional<Value> slice_under(Value value, int maps_left = 4) {
  if (value.produced_by<Slice>() != nullptr) return value;
  if (maps_left == 0 || value.produced_by<Map>() == nullptr) return std::nullopt;
  std::optional<Value> slice;
  for (const Value operand : operands_of(value)) {
    if (operand.scalar()) continue;
    const std::optional<Value> found = slice_under(operand, maps_left - 1);
    if (!found || (slice && slice != found)) return std::nullopt;
    slice = found;
  }
  return slice;
}

/// 0 or 1, if the slice is that half of the last axis.
std::optional<int> half_taken_by(Value slice) {
  const Shape& whole = slice.operand(0).shape();
  Slice half{whole, Shape(whole.size(), 0), Shape(whole.size(), 1)};
  half.shape.back() = slice.shape().back();
  for (const int which : {0, 1}) {
    half.starts.back() = which * half.shape.back();
    if (2 * half.shape.back() == whole.back() && slice.producer()->op == Op(half)) return which;
  }
  return std::nullopt;
}

/// Of a constant whose first axis that is not 1 has an even size.
Value half_of_constant(Builder& b, Value constant, int axis, int which) {
  const Tensor& whole = *constant.constant();
  Ints shape = whole.shape();
  shape[axis] /= 2;
  return b.constant(
      Tensor::copy_of(whole.dtype(), shape, static_cast<const char*>(whole.data()) + which * whole.size_bytes() / 2));
}

/// `value`, with `to` in place of the slice that it is a function of.
Value with_slice_replaced(Builder& b, Value value, Value to) {
  if (value.produced_by<Slice>() != nullptr) return to;
  if (value.produced_by<Map>() == nullptr) return value;
  Values operands = operands_of(value);
  for (Value& operand : operands) operand = with_slice_replaced(b, operand, to);
  return b.add(value.producer()->op, operands);
}

// y = matmul(x, w) + c; f(y[first half]) * g(y[second half]) -> f(matmul(x, w1) + c1) * g(matmul(x, w2) + c2)
std::optional<Value> split_gated_layer(Builder& b, const Match<Map>& map) {
  if (map.op.op != ScalarOp::kMul) return std::nullopt;
  const std::optional<Value> left = slice_under(map.input(0));
  const std::optional<Value> right = left ? slice_under(map.input(1)) : std::nullopt;
  if (!right || left->operand(0) != right->operand(0) || left->rank() == 0) return std::nullopt;
  const Value y = left->operand(0);
  const bool has_bias = is_map(y, ScalarOp::kAdd) && is_channel_constant(y.operand(1));
  const Value gemm = has_bias ? y.operand(0) : y;
  const std::optional<int> left_half = half_taken_by(*left);
  if (!left_half || half_taken_by(*right) != 1 - *left_half || map.use_counts.at(y.id()) != 2 ||
      gemm.produced_by<MatMul>() == nullptr || gemm.type() != y.type() || (has_bias && !map.is_used_once(gemm)))
    return std::nullopt;
  const Value weights = gemm.operand(1);
  if (weights.constant() == nullptr || weights.rank() != 2 || weights.constant()->element_count() == 0 ||
      (has_bias && element_count(y.operand(1).shape()) != weights.dim(0)))
    return std::nullopt;

  const auto factor = [&](int side) {
    const int which = side == 0 ? *left_half : 1 - *left_half;
    Value half = b.add(MatMul{}, {gemm.operand(0), half_of_constant(b, weights, 0, which)});
    if (has_bias) half = half + half_of_constant(b, y.operand(1), y.rank() - 1, which);
    return with_slice_replaced(b, map.input(side), half);
  };
  // The activation goes to the first layer, since the second already has the product to do.
  const int gate = map.input(0) == *left ? 1 : 0;
  const Value opening = factor(gate);
  return factor(1 - gate) * opening;
}

}  // namespace

Rules gate_rules() { return {TEMPER_RULE(split_gated_layer)}; }

}  // namespace temper
