#include "passes/row_writes.h"

#include <algorithm>

#include "passes/patterns.h"

namespace temper {

RowWrite::RowWrite(const Scatter& op, const Shape& data, const Shape& updates, const Values& indices, const Axes& order,
                   Dim capacity)
    : combine_(op.combine),
      capacity_(std::move(capacity)),
      data_(permute(data, order)),
      from_(permute(op.from, order)),
      indices_(order.size()),
      updates_(updates),
      outer_rank_(count_of(order)),
      update_order_(axis_range(0, count_of(updates))) {
  auto index = indices.begin();
  for (int axis = 0; axis < count_of(order); ++axis)
    if (op.from[axis] == kIndexed) indices_[inverse_order(order)[axis]] = without_broadcast(*index++);
  const auto is_whole = [&](int axis) {
    const int along = from_[axis];
    const auto varies = [&](Value each) { return each && each.rank() > 0 && each.dim(along) != 1; };
    return along != kIndexed && updates[along] == data_[axis] && std::ranges::count(from_, along) == 1 &&
           std::ranges::none_of(indices_, varies);
  };
  while (outer_rank_ > 1 && is_whole(outer_rank_ - 1)) row_size_ *= data_[--outer_rank_];
  for (int axis = outer_rank_; axis < count_of(from_); ++axis) {
    std::erase(update_order_, from_[axis]);
    update_order_.push_back(from_[axis]);
    updates_[from_[axis]] = 1;
  }
}

Value RowWrite::places(Builder& b) const {
  Value place = b.dim(0);
  Value is_inside;
  for (int axis = 0; axis < outer_rank_; ++axis) {
    Value position;
    if (indices_[axis]) {
      position = b.cast(indices_[axis], DType::kI64);
      const Value fits = b.less_equal(0, position) & b.less(position, b.dim(data_[axis]));
      is_inside = is_inside ? is_inside & fits : fits;
    } else {
      position = b.arange(updates_[from_[axis]], from_[axis], count_of(updates_));
    }
    place = axis == 0 ? position : place * b.dim(data_[axis]) + position;
  }
  if (is_inside) place = b.select(is_inside, place, -1);
  return b.reshape(b.broadcast(place, updates_), {element_count(updates_), 1});
}

Value RowWrite::as_rows(Builder& b, Value stored) const {
  return b.reshape(stored,
                   {capacity_ * element_count(Shape(data_.begin() + 1, data_.begin() + outer_rank_)), row_size_});
}

Value RowWrite::read(Builder& b, Value stored, Value places) const {
  return b.add(Gather{{places.dim(0), row_size_}, {kIndexed, 1}}, {as_rows(b, stored), places});
}

Value RowWrite::write(Builder& b, Value stored, Value updates, Value places) const {
  const Value rows = b.reshape(b.transpose(updates, update_order_), {places.dim(0), row_size_});
  return b.reshape(b.add(Scatter{{kIndexed, 1}, combine_}, {as_rows(b, stored), rows, places}), stored.shape());
}

Value write_rows(Builder& b, Value data, Value rows, const Dim& first) {
  Axes from = axis_range(0, data.rank());
  from[0] = kIndexed;
  return b.add(Scatter{from}, {data, rows, b.arange(rows.dim(0), 0, rows.rank()) + b.dim(first)});
}

}  // namespace temper
