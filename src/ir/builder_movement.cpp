// The builder's operations that move elements without computing.
#include <algorithm>

#include "ir/builder.h"
#include "ir/ops/rules.h"

namespace temper {
namespace {

bool has(const Axes& axes, int axis) { return std::find(axes.begin(), axes.end(), axis) != axes.end(); }

}  // namespace

Value Builder::reshape(Value x, const Shape& shape) { return x.shape() == shape ? local(x) : add(Reshape{shape}, {x}); }

Value Builder::unsqueeze(Value x, const Axes& axes) {
  const int rank = x.rank() + count_of(axes);
  const std::set<int> distinct(axes.begin(), axes.end());
  if (distinct.size() != axes.size() || (!axes.empty() && (*distinct.begin() < 0 || *distinct.rbegin() >= rank)))
    fail(Code::kInvalidModel, "the axes {} cannot be inserted into {}", bracketed(axes), x.type());
  Shape shape = x.shape();
  for (const int axis : distinct) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value Builder::squeeze(Value x, const Axes& axes) {
  for (const int axis : axes)
    require_equal(x.dim(axis), 1, "an axis of size {} cannot be removed: its size must be {}");
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis)
    if (!has(axes, axis)) shape.push_back(x.dim(axis));
  return reshape(x, shape);
}

Value Builder::with_rank(Value x, int rank) {
  if (x.rank() > rank) fail(Code::kInvalidModel, "{} has more than {} axes", x.type(), rank);
  return unsqueeze(x, axis_range(0, rank - x.rank()));
}

Value Builder::along_axis(Value vector, int axis, int rank) {
  if (axis < 0 || axis >= rank) fail(Code::kInvalidModel, "there is no axis {} in a tensor of rank {}", axis, rank);
  Shape shape(rank, 1);
  shape[axis] = element_count(vector.shape());
  return reshape(vector, shape);
}

Value Builder::transpose(Value x, const Axes& order) {
  return order == axis_range(0, x.rank()) ? local(x) : add(Transpose{order}, {x});
}

Value Builder::move_axis(Value x, int from, int to) {
  require_axis(x.type(), from);
  require_axis(x.type(), to);
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value Builder::broadcast(Value x, const Shape& shape) {
  if (x.rank() != 0) x = with_rank(x, count_of(shape));
  return x.shape() == shape ? local(x) : add(Broadcast{shape}, {x});
}

Shape Builder::broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Dim& size = result[result.size() - shorter.size() + i];
    if (size == shorter[i] || shorter[i] == 1) continue;
    if (size != 1) {
      const Dim neither_is_one = (1 - one_if_equal(size, 1)) * (1 - one_if_equal(shorter[i], 1));
      require({neither_is_one * (size - shorter[i]),
               text("the shapes {} and {} do not broadcast: {{}} against {{}}", bracketed(a), bracketed(b)),
               {size, shorter[i]}});
    }
    size = broadcast_dim(size, shorter[i]);
  }
  return result;
}

Value Builder::slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step) {
  if (x.dim(axis) == size && start == 0 && step == 1) return local(x);
  Slice op{x.shape(), std::vector<Dim>(x.rank(), 0), std::vector<Dim>(x.rank(), 1)};
  op.shape[axis] = size;
  op.starts[axis] = start;
  op.steps[axis] = step;
  return add(op, {x});
}

Value Builder::concat(const Values& parts, int axis) {
  Values filled;
  std::copy_if(parts.begin(), parts.end(), std::back_inserter(filled), [&](Value part) { return part.dim(axis) != 0; });
  if (filled.empty()) return add(Concat{axis}, parts);
  return filled.size() == 1 ? local(filled[0]) : add(Concat{axis}, filled);
}

Value Builder::pad(Value x, const std::vector<Dim>& before, const std::vector<Dim>& after, const Operand& fill) {
  if (count_of(before) != x.rank() || count_of(after) != x.rank())
    fail(Code::kInvalidModel, "{} needs {} pads, but there are {}", x.type(), 2 * x.rank(),
         before.size() + after.size());
  Reindex op;
  bool is_needed = false;
  for (int axis = 0; axis < x.rank(); ++axis) {
    op.shape.push_back(x.dim(axis) + before[axis] + after[axis]);
    op.index.push_back(Reindex::position(axis) - before[axis]);
    is_needed |= before[axis] != 0 || after[axis] != 0;
  }
  return is_needed ? add(op, {x, reshape(operand_like(fill, x.dtype()), {})}) : local(x);
}

Value Builder::take(Value x, Value indices, int axis) {
  require_axis(x.type(), axis);
  Gather op;
  Shape placed;
  for (int source = 0; source < x.rank(); ++source) {
    op.from.push_back(source == axis ? kIndexed : count_of(op.shape));
    const Shape sizes = source == axis ? indices.shape() : Shape{x.dim(source)};
    op.shape.insert(op.shape.end(), sizes.begin(), sizes.end());
    for (const Dim& size : sizes) placed.push_back(source == axis ? size : 1);
  }
  return add(op, {x, indices.rank() == 0 ? indices : reshape(indices, placed)});
}

Value Builder::take_along(Value x, Value indices, int axis) {
  require_axis(x.type(), axis);
  require_rank(indices.type(), x.rank(), "the indices");
  Gather op{indices.shape(), axis_range(0, x.rank())};
  op.from[axis] = kIndexed;
  return add(op, {x, indices});
}

}  // namespace temper
