#include "passes/patterns.h"

#include <algorithm>
#include <cmath>

namespace temper {

NodeId id_of(const Graph& graph, const Node& node) { return graph.values[node.outputs.at(0)].producer; }

Types result_types(const Graph& graph, const Node& node) {
  Types types;
  for (const ValueId output : node.outputs) types.push_back(graph.type(output));
  return types;
}

Values operands_of(Value value) {
  Values operands;
  for (int i = 0; i < count_of(value.producer()->inputs); ++i) operands.push_back(value.operand(i));
  return operands;
}

bool is_map(const Op& op, ScalarOp scalar_op) {
  const auto* map = op.as<Map>();
  return map != nullptr && map->op == scalar_op;
}

bool is_map(Value value, ScalarOp scalar_op) {
  return value.producer() != nullptr && is_map(value.producer()->op, scalar_op);
}

bool does_work(const Op& op) {
  return !op.is<Constant>() && !op.is<Reshape>() && !op.is<Transpose>() && !is_map(op, ScalarOp::kCast);
}

bool only_moves(const Op& op) {
  return op.is<Reshape>() || op.is<Transpose>() || op.is<Slice>() || op.is<Broadcast>() || op.is<Reindex>() ||
         op.is<Concat>() || op.is<Gather>();
}

bool is_elementwise(const Op& op) { return op.is<Map>() || op.is<Quantize>() || op.is<Dequantize>(); }

bool is_gemm(const Op& op) { return op.is<MatMul>() || op.is<Conv>() || op.is<ConvTranspose>(); }

bool is_fp8_gemm(Value value) {
  return value.producer() != nullptr && is_gemm(value.producer()->op) && is_fp8(value.operand(0).dtype());
}

bool is_about(double actual, double number, DType dtype) {
  // Models write sqrt(2) and its like with as few as five digits.
  const double tolerance = dtype == DType::kF16 ? 2e-3 : is_narrow_float(dtype) ? 1e-2 : 2e-5;
  return std::abs(actual - number) <= tolerance * std::abs(number);
}

bool is_about(Value value, double number) { return value.scalar() && is_about(*value.scalar(), number, value.dtype()); }

namespace {

/// The operands of a float map of two, the second of which is a number.
std::optional<WithNumber> with_number(Value value, ScalarOp op) {
  if (!is_map(value, op) || !is_float(value.dtype())) return std::nullopt;
  const std::optional<double> number = value.operand(1).scalar();
  if (!number || !std::isfinite(*number) || value.operand(0).type() != value.type()) return std::nullopt;
  return WithNumber{value.operand(0), *number};
}

}  // namespace

std::optional<WithNumber> as_scaled(Value value) {
  if (const auto quotient = with_number(value, ScalarOp::kDiv); quotient && quotient->number != 0) {
    return WithNumber{quotient->base, 1 / quotient->number};
  }
  return with_number(value, ScalarOp::kMul);
}

std::optional<WithNumber> as_shifted(Value value) { return with_number(value, ScalarOp::kAdd); }

Value without_broadcast(Value value) {
  if (value.produced_by<Broadcast>() == nullptr) return value;
  const Value small = value.operand(0);
  for (int axis = 0; axis < small.rank(); ++axis) {
    if (small.dim(axis) != 1 && small.dim(axis) != value.dim(axis)) return value;
  }
  return small;
}

bool is_channel_constant(Value value) {
  const Tensor* tensor = value.constant();
  return tensor != nullptr && tensor->element_count() > 0 &&
         (tensor->rank() == 0 || tensor->element_count() == tensor->shape().back());
}

bool are_constants(const Values& values) {
  return std::ranges::all_of(values, [](const Value& value) { return value.constant() != nullptr; });
}

std::optional<Window> window_with_padding(Window window, Value padded, double fill) {
  const auto* pad = padded.produced_by<Reindex>();
  if (pad == nullptr || padded.producer()->inputs.size() != 2 || padded.operand(1).scalar() != fill)
    return std::nullopt;
  const Value x = padded.operand(0);
  if (x.rank() != padded.rank()) return std::nullopt;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim before = Reindex::position(axis) - pad->index[axis];
    const Dim after = padded.dim(axis) - x.dim(axis) - before;
    if (!before.is_constant() || !after.is_constant() || before.value() < 0 || after.value() < 0) return std::nullopt;
    if (axis == 0 || axis == x.rank() - 1) {
      if (before != 0 || after != 0) return std::nullopt;
      continue;
    }
    window.pads_before[axis - 1] += before;
    window.pads_after[axis - 1] += after;
  }
  return window;
}

}  // namespace temper
