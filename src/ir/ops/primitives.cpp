#include "ir/ops/primitives.h"

#include <array>
#include <charconv>

#include "ir/ops/rules.h"
#include "support/tensors.h"

namespace temper {
namespace {

bool belongs_to(DType dtype, OperandClass operands) {
  switch (operands) {
    case OperandClass::kNumber:
      return dtype != DType::kBool;
    case OperandClass::kFloat:
      return is_float(dtype);
    case OperandClass::kInteger:
      return is_integer(dtype);
    case OperandClass::kBits:
      return !is_float(dtype);
    case OperandClass::kAny:
      break;
  }
  return true;
}

/// For `Gather` and `Scatter`. The index operands start at input `next_index`, and `shape` is the one they run over.
void require_addressing(Inference& in, const Axes& from, int next_index, const Shape& shape) {
  const TensorType& data = in.input(0);
  if (count_of(from) != data.rank())
    fail(Code::kInvalidModel, "{} axes are addressed, but the data is {}", from.size(), data);
  for (int axis = 0; axis < data.rank(); ++axis) {
    if (from[axis] == kIndexed) {
      const TensorType& indices = in.input(next_index++);
      if (!is_integer(indices.dtype)) fail(Code::kInvalidModel, "indices must be integers, but are {}", indices);
      require_broadcasts_to(in, indices, shape);
    } else {
      require_axis({data.dtype, shape}, from[axis]);
      in.require_at_most(shape[from[axis]], data.dim(axis), "an axis of size {} is addressed in data that has only {}");
    }
  }
  in.require_inputs(next_index, next_index);
}

void require_combinable(Combine combine, const TensorType& x) {
  if (combine == Combine::kReplace || !belongs_to(x.dtype, info(scalar_op(combine)).operands))
    fail(Code::kInvalidModel, "elements of {} cannot be combined by {}", x,
         enum_names(combine)[static_cast<size_t>(combine)]);
}

}  // namespace

Types Constant::infer(Inference& in) const {
  in.require_inputs(0, 0);
  TEMPER_CHECK(value.is_dense() && value.location().is_host());
  return {type_of(value)};
}

Types Dims::infer(Inference& in) const {
  in.require_inputs(0, 0);
  require_sizes(in, to_shape(shape));
  if (is_float(dtype) || checked_product(shape) != std::ssize(values))
    fail(Code::kInvalidModel, "{} sizes cannot be held as {}{}", values.size(), dtype, bracketed(shape));
  return {{dtype, to_shape(shape)}};
}

Types Iota::infer(Inference& in) const {
  in.require_inputs(0, 0);
  require_sizes(in, shape);
  const TensorType result{DType::kI64, shape};
  require_axis(result, axis);
  return {result};
}

Types Map::infer(Inference& in) const {
  const ScalarOpInfo& facts = info(op);
  in.require_inputs(facts.arity, facts.arity);
  const int first = op == ScalarOp::kSelect ? 1 : 0;
  if (first == 1) require_dtype(in.input(0), DType::kBool, "the condition");
  DType dtype = in.input(first).dtype;
  if (!belongs_to(dtype, facts.operands)) fail(Code::kInvalidModel, "{} is not defined for {}", facts.name, dtype);
  if (in.inputs().back().dtype != dtype)
    fail(Code::kInvalidModel, "the operands of {} must have one type, but are {} and {}", facts.name, in.input(first),
         in.inputs().back());
  for (int i = 0; is_check(op) && i < facts.arity; ++i)
    if (!is_overflow_check(op) || in.input(i).dtype != DType::kF32)
      require_dtype(in.input(i), is_overflow_check(op) ? DType::kF16 : DType::kI64, "the operand of a check");
  if (op == ScalarOp::kBitcast && dtype_size_bytes(dtype) != dtype_size_bytes(to))
    fail(Code::kInvalidModel, "the bits of {} cannot be read as {}, which has another size", dtype, to);

  if (op == ScalarOp::kCast || op == ScalarOp::kBitcast) dtype = to;
  if (is_comparison(op)) dtype = DType::kBool;
  std::vector<Shape> shapes;
  for (const TensorType& operand : in.inputs()) shapes.push_back(operand.shape);
  return {{dtype, common_shape(in, shapes)}};
}

Types Reshape::infer(Inference& in) const {
  in.require_inputs(1, 1);
  require_sizes(in, shape);
  const Dim before = element_count(in.input(0).shape);
  const Dim after = element_count(shape);
  if (before != after)
    in.require_equal(before, after,
                     text("{} has {{}} elements, but the new shape {} has {{}}", in.input(0), bracketed(shape)));
  return {{in.input(0).dtype, shape}};
}

Types Concat::infer(Inference& in) const {
  in.require_inputs(1, kAnyCount);
  TensorType result = in.input(0);
  require_axis(result, axis);
  for (int i = 1; i < in.input_count(); ++i) {
    const TensorType& part = in.input(i);
    if (part.dtype != result.dtype || part.rank() != result.rank())
      fail(Code::kInvalidModel, "{} and {} cannot be concatenated", in.input(0), part);
    for (int other = 0; other < result.rank(); ++other) {
      if (other == axis) continue;
      in.require_equal(result.dim(other), part.dim(other),
                       "concatenated tensors differ off the joined axis: {} against {}");
      if (part.dim(other).is_constant()) result.shape[other] = part.dim(other);
    }
    result.shape[axis] += part.dim(axis);
  }
  return {result};
}

Dim Reindex::position(int axis) { return Dim::symbol(text("@{}", axis)); }

std::vector<Dim> Reindex::index_at(const std::vector<Dim>& positions) const {
  const auto position_of = [&](const Atom& symbol) -> std::optional<Dim> {
    if (!symbol.name.starts_with('@')) return std::nullopt;
    size_t axis = positions.size();
    std::from_chars(symbol.name.data() + 1, symbol.name.data() + symbol.name.size(), axis);
    if (axis >= positions.size()) fail(Code::kInvalidModel, "{} is no axis of the result", quote(symbol.name));
    return positions[axis];
  };
  std::vector<Dim> result;
  result.reserve(index.size());
  for (const Dim& dim : index) result.push_back(dim.substitute(position_of));
  return result;
}

Types Reindex::infer(Inference& in) const {
  in.require_inputs(1, 2);
  require_sizes(in, shape);
  require_rank(in.input(0), count_of(index), "the input");
  if (in.input_count() == 2) require_scalar(in.input(1), in.input(0).dtype, "the fill value");
  index_at(std::vector<Dim>(shape.size(), 0));
  return {{in.input(0).dtype, shape}};
}

Types Gather::infer(Inference& in) const {
  require_sizes(in, shape);
  require_addressing(in, from, 1, shape);
  return {{in.input(0).dtype, shape}};
}

std::span<const std::string_view> enum_names(Combine /*tag*/) {
  static constexpr std::array<std::string_view, 5> kNames = {"sum", "product", "max", "min", "replace"};
  return kNames;
}

ScalarOp scalar_op(Combine combine) {
  TEMPER_CHECK(combine != Combine::kReplace);
  constexpr std::array kOps = {ScalarOp::kAdd, ScalarOp::kMul, ScalarOp::kMax, ScalarOp::kMin};
  return kOps.at(static_cast<size_t>(combine));
}

Tensor identity_of(Combine combine, DType dtype) {
  if (combine != Combine::kMax && combine != Combine::kMin)
    return tensor_of_ints(dtype, {}, {combine == Combine::kProduct ? 1 : 0});
  const bool has_infinity =
      is_float(dtype) && (!is_narrow_float(dtype) || float_format(dtype).specials == FloatFormat::Specials::kIeee);
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (combine == Combine::kMax) return tensor_of_doubles(dtype, {}, {has_infinity ? -kInfinity : lowest_value(dtype)});
  return tensor_of_doubles(dtype, {}, {has_infinity ? kInfinity : highest_value(dtype)});
}

Types Scatter::infer(Inference& in) const {
  require_dtype(in.input(1), in.input(0).dtype, "the updates");
  require_addressing(in, from, 2, in.input(1).shape);
  if (combine != Combine::kReplace) require_combinable(combine, in.input(0));
  return {in.input(0)};
}

Types Reduce::infer(Inference& in) const {
  in.require_inputs(1, 1);
  TensorType result = in.input(0);
  require_axes(result, axes);
  require_combinable(combine, result);
  for (const int axis : axes) result.shape[axis] = 1;
  return {result};
}

Types Scan::infer(Inference& in) const {
  in.require_inputs(1, 1);
  require_axis(in.input(0), axis);
  require_combinable(combine, in.input(0));
  return {in.input(0)};
}

Types Sort::infer(Inference& in) const {
  in.require_inputs(1, 1);
  require_axis(in.input(0), 0);
  Shape shape = in.input(0).shape;
  require_sizes(in, {count});
  in.require_at_most(count, shape.back(), "the first {} elements are asked for, but the axis has only {}");
  shape.back() = count;
  return {{DType::kI64, shape}};
}

Types Suppress::infer(Inference& in) const {
  in.require_inputs(3, 3);
  const TensorType& boxes = in.input(0);
  require_rank(boxes, 3, "the boxes");
  const Shape shape = {boxes.dim(0), boxes.dim(1)};
  require_same_type(in, boxes, {DType::kF32, {shape[0], shape[1], 4}}, "the tensor of boxes");
  require_same_type(in, in.input(1), {DType::kI32, shape}, "the tensor of labels");
  require_scalar(in.input(2), DType::kF32, "the threshold");
  return {{DType::kBool, shape}};
}

}  // namespace temper
