#include "ir/ops/views.h"

#include <algorithm>

#include "ir/ops/rules.h"

namespace temper {

Types Transpose::infer(Inference& in) const {
  in.require_inputs(1, 1);
  const TensorType& x = in.input(0);
  Axes sorted = order;
  std::sort(sorted.begin(), sorted.end());
  if (sorted != axis_range(0, x.rank()))
    fail(Code::kInvalidModel, "{} is not an order of the axes of {}", bracketed(order), x);
  return {{x.dtype, permute(x.shape, order)}};
}

Types Broadcast::infer(Inference& in) const {
  in.require_inputs(1, 1);
  require_sizes(in, shape);
  const TensorType& x = in.input(0);
  if (x.rank() != 0) require_rank(x, count_of(shape), "the input");
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.dim(axis);
    if (size != 1 && size != shape[axis])
      in.require({(1 - one_if_equal(size, 1)) * (size - shape[axis]),
                  "a size of {} does not broadcast to {}",
                  {size, shape[axis]}});
  }
  return {{x.dtype, shape}};
}

Types Slice::infer(Inference& in) const {
  in.require_inputs(1, 1);
  require_sizes(in, shape);
  const TensorType& x = in.input(0);
  for (const std::vector<Dim>* list : {&shape, &starts, &steps}) require_rank(x, count_of(*list), "the input");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!provably(less(0, shape[axis]))) continue;
    for (const Dim& end : {starts[axis], starts[axis] + (shape[axis] - 1) * steps[axis]})
      if (provably(less(end, 0)) || provably_not(less(end, x.dim(axis))))
        fail(Code::kInvalidModel, "position {} is outside axis {} of {}", end, axis, x);
  }
  return {{x.dtype, shape}};
}

std::optional<Reindex> as_reindex(const Op& op, const Shape& input) {
  if (const auto* reindex = op.as<Reindex>()) return *reindex;
  Reindex result;
  if (const auto* transpose = op.as<Transpose>()) {
    result.shape = permute(input, transpose->order);
    for (const int axis : inverse_order(transpose->order)) result.index.push_back(Reindex::position(axis));
  } else if (const auto* broadcast = op.as<Broadcast>()) {
    result.shape = broadcast->shape;
    for (int axis = 0; axis < count_of(input); ++axis) {
      const bool is_kept = input[axis] == result.shape[axis];
      result.index.push_back(Reindex::position(axis) * (is_kept ? Dim(1) : one_if_less(1, input[axis])));
    }
  } else if (const auto* slice = op.as<Slice>()) {
    result.shape = slice->shape;
    for (int axis = 0; axis < count_of(input); ++axis)
      result.index.push_back(slice->starts[axis] + slice->steps[axis] * Reindex::position(axis));
  } else {
    return std::nullopt;
  }
  return result;
}

}  // namespace temper
