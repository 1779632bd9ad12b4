#include "ir/ops/rules.h"

namespace temper {

void require_axis(const TensorType& x, int axis) {
  if (axis < 0 || axis >= x.rank()) fail(Code::kInvalidModel, "there is no axis {} in {}", axis, x);
}

void require_axes(const TensorType& x, const Axes& axes) {
  for (size_t i = 0; i < axes.size(); ++i) {
    require_axis(x, axes[i]);
    if (i > 0 && axes[i] <= axes[i - 1])
      fail(Code::kInvalidModel, "the axes {} must be distinct and ascending", bracketed(axes));
  }
}

void require_rank(const TensorType& x, int rank, std::string_view what) {
  if (x.rank() != rank) fail(Code::kInvalidModel, "{} must have rank {}, but is {}", what, rank, x);
}

void require_dtype(const TensorType& x, DType dtype, std::string_view what) {
  if (x.dtype != dtype) fail(Code::kInvalidModel, "{} must have type {}, but is {}", what, dtype, x);
}

void require_float(const TensorType& x, std::string_view what) {
  if (!is_float(x.dtype)) fail(Code::kInvalidModel, "{} must have a floating-point type, but is {}", what, x);
}

void require_scalar(const TensorType& x, DType dtype, std::string_view what) {
  require_dtype(x, dtype, what);
  require_rank(x, 0, what);
}

void require_sizes(Inference& in, const Shape& shape) {
  for (const Dim& dim : shape) in.require_at_most(0, dim, "a size must be at least {}, but is {}");
}

void require_same_type(Inference& in, const TensorType& x, const TensorType& expected, std::string_view what) {
  if (x.dtype != expected.dtype || x.rank() != expected.rank())
    fail(Code::kInvalidModel, "{} is {}, but must be {}", what, x, expected);
  for (int axis = 0; axis < x.rank(); ++axis)
    if (x.dim(axis) != expected.dim(axis))
      in.require_equal(x.dim(axis), expected.dim(axis),
                       text("{} has size {{}} on axis {}, but must have {{}}", what, axis));
}

void require_broadcasts_to(Inference& in, const TensorType& x, const Shape& shape) {
  if (x.rank() == 0) return;
  if (x.rank() != count_of(shape)) fail(Code::kInvalidModel, "{} does not broadcast to {}", x, bracketed(shape));
  for (int axis = 0; axis < x.rank(); ++axis)
    if (x.dim(axis) != 1) in.require_equal(x.dim(axis), shape[axis], "a size of {} does not broadcast to {}");
}

Shape common_shape(Inference& in, const std::vector<Shape>& shapes) {
  Shape result;
  for (const Shape& shape : shapes) {
    if (shape.empty()) continue;
    if (result.empty()) result = shape;
    if (shape.size() != result.size())
      fail(Code::kInvalidModel, "the shapes {} and {} have different ranks", bracketed(result), bracketed(shape));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) continue;
      if (result[axis] != 1) in.require_equal(result[axis], shape[axis], "the sizes {} and {} do not broadcast");
      if (result[axis] == 1 || shape[axis].is_constant()) result[axis] = shape[axis];
    }
  }
  return result;
}

}  // namespace temper
