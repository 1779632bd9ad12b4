// The builder's sources, maps, reductions and products.
#include <algorithm>

#include "ir/builder.h"
#include "support/tensors.h"

namespace temper {
namespace {

Builder& innermost(const Operand& x, const Operand& y) {
  if (!x.value || !y.value) return (x.value ? x : y).value.builder();
  return (x.value.builder().depth() >= y.value.builder().depth() ? x : y).value.builder();
}

/// Spells out the part of NumPy's broadcasting that operators do not do themselves: missing axes, and dynamic sizes
/// that may turn out to be 1.
Value align(Builder& b, Value x, const Shape& shape) {
  if (x.rank() == 0) return x;
  x = b.with_rank(x, count_of(shape));
  Shape aligned = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (aligned[axis] != 1) aligned[axis] = shape[axis];
  return b.broadcast(x, aligned);
}

}  // namespace

Value Builder::constant(Tensor value) { return add(Constant{value.dense()}, {}); }
Value Builder::scalar(double value, DType dtype) { return constant(tensor_of_doubles(dtype, {}, {value})); }
Value Builder::ints(const Ints& values) { return constant(tensor_of_ints(DType::kI64, {std::ssize(values)}, values)); }
Value Builder::dims(const std::vector<Dim>& values) { return add(Dims{DType::kI64, {std::ssize(values)}, values}, {}); }
Value Builder::dim(const Dim& value) { return add(Dims{DType::kI64, {}, {value}}, {}); }
Value Builder::full(const Shape& shape, double value, DType dtype) { return broadcast(scalar(value, dtype), shape); }
Value Builder::iota(const Shape& shape, int axis) { return add(Iota{shape, axis}, {}); }

Value Builder::arange(const Dim& size, int axis, int rank) {
  Shape shape(rank, 1);
  shape.at(axis) = size;
  return iota(shape, axis);
}

Value Builder::operand_like(const Operand& operand, DType dtype) {
  return operand.value ? operand.value : scalar(operand.number, dtype);
}

Value Builder::map(ScalarOp op, const Values& operands) {
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shapes(shape, operand.shape());
  Values aligned;
  for (const Value operand : operands) aligned.push_back(align(*this, operand, shape));
  return add(Map{op}, aligned);
}

Value Builder::map(ScalarOp op, const Operand& x, const Operand& y) {
  const DType dtype = (x.value ? x : y).value.dtype();
  return map(op, Values{operand_like(x, dtype), operand_like(y, dtype)});
}

Value Builder::cast(Value x, DType dtype) {
  return x.dtype() == dtype ? local(x) : add(Map{ScalarOp::kCast, dtype}, {x});
}
Value Builder::bitcast(Value x, DType dtype) {
  return x.dtype() == dtype ? local(x) : add(Map{ScalarOp::kBitcast, dtype}, {x});
}
Value Builder::at_least_f32(Value x) { return cast(x, is_narrow_float(x.dtype()) ? DType::kF32 : x.dtype()); }

Value Builder::select(Value condition, const Operand& if_true, const Operand& if_false) {
  const DType dtype = (if_true.value ? if_true : if_false).value.dtype();
  return map(ScalarOp::kSelect, Values{condition, operand_like(if_true, dtype), operand_like(if_false, dtype)});
}

Value Builder::reduce(Combine combine, Value x, Axes axes, KeepDims keep) {
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const Value reduced = axes.empty() ? local(x) : add(Reduce{combine, axes}, {x});
  return keep == KeepDims::kYes ? reduced : squeeze(reduced, axes);
}

Value Builder::sum(Value x, Axes axes, KeepDims keep) { return reduce(Combine::kSum, x, std::move(axes), keep); }

Value Builder::mean(Value x, const Axes& axes, KeepDims keep) {
  Dim count = 1;
  for (const int axis : std::set<int>(axes.begin(), axes.end())) count *= x.dim(axis);
  // The sum of many narrow floats can overflow where their mean does not.
  const Value total = sum(at_least_f32(x), axes, keep);
  const Value divisor = count.is_constant() ? constant(tensor_of_ints(total.dtype(), {}, {count.value()}))
                                            : cast(dim(count), total.dtype());
  return cast(total / divisor, x.dtype());
}

Value Builder::matmul(Value x, Value y) {
  if (x.rank() == 0 || y.rank() == 0)
    fail(Code::kInvalidModel, "{} and {} cannot be multiplied as matrices", x.type(), y.type());
  Value left = x.rank() == 1 ? with_rank(x, 2) : x;
  // A linear layer's weights already have K last. Folding two transposes would copy them twice.
  const auto* transpose = y.produced_by<Transpose>();
  const bool has_k_last = transpose != nullptr && transpose->order == Axes{1, 0} && y.operand(0).constant() != nullptr;
  Value right = has_k_last      ? local(y.operand(0))
                : y.rank() == 1 ? with_rank(y, 2)
                                : move_axis(y, y.rank() - 1, y.rank() - 2);
  if (right.rank() > 2) {
    const Shape batch = broadcast_shapes({left.shape().begin(), left.shape().end() - 2},
                                         {right.shape().begin(), right.shape().end() - 2});
    for (Value* operand : {&left, &right}) {
      Shape shape = batch;
      shape.insert(shape.end(), operand->shape().end() - 2, operand->shape().end());
      *operand = align(*this, *operand, shape);
    }
  }
  const Value product = add(MatMul{}, {left, right});
  Axes vector_axes;
  if (x.rank() == 1) vector_axes.push_back(product.rank() - 2);
  if (y.rank() == 1) vector_axes.push_back(product.rank() - 1);
  return squeeze(product, vector_axes);
}

Value operator+(const Operand& x, const Operand& y) { return innermost(x, y).map(ScalarOp::kAdd, x, y); }
Value operator-(const Operand& x, const Operand& y) { return innermost(x, y).map(ScalarOp::kSub, x, y); }
Value operator*(const Operand& x, const Operand& y) { return innermost(x, y).map(ScalarOp::kMul, x, y); }
Value operator/(const Operand& x, const Operand& y) { return innermost(x, y).map(ScalarOp::kDiv, x, y); }
Value operator&(Value x, Value y) { return innermost(x, y).map(ScalarOp::kAnd, x, y); }
Value operator|(Value x, Value y) { return innermost(x, y).map(ScalarOp::kOr, x, y); }
Value operator-(Value x) { return x.builder().map(ScalarOp::kNeg, {x}); }
Value operator~(Value x) { return x.builder().map(ScalarOp::kNot, {x}); }

}  // namespace temper
