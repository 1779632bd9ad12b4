#include "passes/grids.h"

#include "passes/patterns.h"
#include "support/tensors.h"

namespace temper {
namespace {

std::optional<Grid> grid_of_constants(const Tensor* scale, const Tensor* zero_point) {
  if (scale == nullptr || zero_point == nullptr || scale->element_count() != 1 || zero_point->element_count() != 1 ||
      scale->dtype() != DType::kF32 || !is_byte_integer(zero_point->dtype())) {
    return std::nullopt;
  }
  const Grid grid{to_doubles(*scale).front(), to_doubles(*zero_point).front(), zero_point->dtype()};
  // With a scale near the ends of f32, the dequantised values are not all different and finite.
  return grid.scale >= 0x1p-100 && grid.scale <= 0x1p100 ? std::optional(grid) : std::nullopt;
}

bool has_filled_windows(const Pool& pool) {
  for (int axis = 0; axis < pool.window.rank(); ++axis) {
    if (pool.window.dilations[axis] != 1 || !provably(less(pool.window.pads_before[axis], pool.kernel[axis])) ||
        !provably(less(pool.window.pads_after[axis], pool.kernel[axis]))) {
      return false;
    }
  }
  return true;
}

/// Null unless the value is dequantised from 8 bits.
const Node* dequantizer_of(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  if (node != nullptr && is_map(node->op, ScalarOp::kCast)) node = graph.producer(node->inputs[0]);
  return node != nullptr && node->op.is<Dequantize>() && bit_width(graph.type(node->inputs[0]).dtype) == 8 ? node
                                                                                                           : nullptr;
}

}  // namespace

std::optional<Grid> grid_of(const Values& inputs) {
  return grid_of_constants(inputs[1].constant(), inputs[2].constant());
}

std::optional<Grid> grid_of(const Graph& graph, const Node& node) {
  return grid_of_constants(graph.constant(node.inputs[1]), graph.constant(node.inputs[2]));
}

std::optional<Grid> dequantized_grid(Value value) {
  return value.produced_by<Dequantize>() != nullptr ? grid_of(operands_of(value)) : std::nullopt;
}

Value apply_on_grid(Builder& b, const Op& op, Value x, const Grid& grid) {
  return b.add(op, {x, b.scalar(grid.scale, DType::kF32), b.scalar(grid.zero_point, grid.dtype)});
}

bool commutes_with_quantize(const Op& op) {
  if (const auto* pool = op.as<Pool>()) return pool->kind == PoolKind::kMax && has_filled_windows(*pool);
  return op.is<Reshape>() || op.is<Transpose>() || op.is<Concat>() || op.is<Slice>() || op.is<Reindex>();
}

bool is_quantized_gemm(const Graph& graph, const Node& node) {
  const auto* conv = node.op.as<Conv>();
  if (conv == nullptr && !node.op.is<MatMul>()) return false;
  const Shape& shape = graph.type(node.inputs[1]).shape;
  const bool is_depthwise = conv != nullptr && conv->groups != 1 && shape.back() == 1;
  if (is_depthwise || (conv == nullptr && shape.size() != 2) || !is_float(graph.type(node.inputs[0]).dtype))
    return false;
  const Node* x = dequantizer_of(graph, node.inputs[0]);
  const Node* w = dequantizer_of(graph, node.inputs[1]);
  return x != nullptr && w != nullptr && graph.constant(w->inputs[0]) != nullptr &&
         element_count(graph.type(x->inputs[1]).shape) == 1;
}

Value before_cast(Value operand) {
  const bool is_float_cast =
      is_map(operand, ScalarOp::kCast) && is_float(operand.dtype()) && bit_width(operand.dtype()) >= 16;
  return is_float_cast ? operand.operand(0) : operand;
}

}  // namespace temper
