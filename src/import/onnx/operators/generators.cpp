// Operators that make a tensor from its description.
#include "import/onnx/operators.h"
#include "import/onnx/operators/strings.h"

namespace temper::onnx {
namespace {

Items constant(Builder& b, const Call& node) {
  for (const std::string_view name : {"value", "sparse_value"}) {
    if (node.has(name)) return {constant_item(b, node.stored_tensor(name))};
  }
  for (const std::string_view name : {"value_int", "value_ints"}) {
    if (node.has(name)) return {b.constant(node.tensor(name))};
  }
  for (const std::string_view name : {"value_float", "value_floats"}) {
    if (node.has(name)) return {b.cast(b.constant(node.tensor(name)), DType::kF32)};
  }
  if (node.has("value_string")) return {Item::of_strings(flatten(constant_strings(b, {node.word("value_string")})))};
  if (node.has("value_strings")) return {Item::of_strings(constant_strings(b, node.words("value_strings")))};
  fail(Code::kInvalidModel, "the constant has no value");
}

Value constant_of_shape(Builder& b, const Call& node) {
  const Value value = node.has("value") ? as_scalar(b.constant(node.tensor("value"))) : b.scalar(0, DType::kF32);
  return b.broadcast(value, read_dims(b, node.input(0)));
}

Dim range_length(Builder& b, Value start, Value limit, Value step) {
  if (step.scalar() == 0.0) fail(Code::kInvalidModel, "the step is 0");
  if (is_float(start.dtype())) return at_least_zero(b, read_dim(b, b.ceil((limit - start) / step), kAnyOffset));
  const Value span = as_i64(limit) - as_i64(start);
  const Value size = b.abs(as_i64(step));
  if (span.dims() && step.scalar()) {
    const Dim distance = span.dims()->front();
    return at_least_zero(b, ceil_div(*step.scalar() > 0 ? distance : -distance, b.to_dim(size)));
  }
  return b.to_dim(b.max((b.select(b.less(step, 0), -span, span) + size - 1) / size, 0));
}

Value range(Builder& b, const Call& node) {
  const Value start = b.at_least_f32(as_scalar(node.input(0)));
  const Value step = b.at_least_f32(as_scalar(node.input(2)));
  Value values =
      b.cast(b.arange(range_length(b, start, b.at_least_f32(as_scalar(node.input(1))), step)), start.dtype());
  if (step.scalar() != 1.0) values = values * step;
  if (start.scalar() != 0.0) values = values + start;
  return b.cast(values, node.input(0).dtype());
}

/// Column minus row, for the last two axes.
Value diagonal_number(Builder& b, Value x) {
  return b.arange(x.dim(x.rank() - 1), 1, 2) - b.arange(x.dim(x.rank() - 2), 0, 2);
}

Value eye_like(Builder& b, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 2, "the input");
  return b.cast(b.equal(diagonal_number(b, x), b.dim(node.integer("k", 0))), node.dtype("dtype", x.dtype()));
}

Value triangle(Builder& b, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 2, INT32_MAX, "the input");
  const Value limit = node.has_input(1) ? as_i64(as_scalar(node.input(1))) : b.dim(0);
  const Value diagonal = diagonal_number(b, x);
  return b.select(node.flag("upper", true) ? b.less_equal(limit, diagonal) : b.less_equal(diagonal, limit), x, 0);
}

Value one_hot(Builder& b, const Call& node) {
  const int rank = node.input(0).rank() + 1;
  const int axis = node.axis(rank, -1);
  const Dim depth = read_dim(b, node.input(1));
  const Value indices = b.unsqueeze(as_i64(node.input(0)), {axis});
  const Value classes = b.select(b.less(indices, 0), indices + b.dim(depth), indices);
  const Value values = b.reshape(node.input(2), {2});
  return b.select(b.equal(classes, b.arange(depth, axis, rank)), pick(values, 0, 1), pick(values, 0, 0));
}

}  // namespace

Operators generator_operators() {
  return {{"Constant", constant}, {"ConstantOfShape", constant_of_shape},
          {"EyeLike", eye_like},  {"OneHot", one_hot},
          {"Range", range},       {"Trilu", triangle}};
}

}  // namespace temper::onnx
