#include "import/onnx/sequence.h"

#include "import/onnx/item.h"
#include "import/onnx/shape_math.h"

namespace temper::onnx {
namespace {

Value widen_table(Builder& b, Value shapes, const Dim& width) {
  return b.pad(shapes, {0, 0}, {0, width - shapes.dim(1)}, -1);
}

/// The number of elements of each tensor, [count, 1]. The padding of -1 drops out of the product.
Value element_counts(Builder& b, Value shapes) { return b.abs(b.reduce(Combine::kProduct, shapes, {1})); }

/// Where the tensor at `position` starts in the data.
Value offset_of(Builder& b, Value shapes, const Dim& position) {
  const Value is_before = b.less(b.arange(shapes.dim(0), 0, 2), b.dim(position));
  return b.sum(b.select(is_before, element_counts(b, shapes), 0), {0, 1}, KeepDims::kNo);
}

Shape shape_at(Builder& b, Value shapes, const Dim& position, const Ints& sizes) {
  const Value row = b.take(shapes, b.dim(position), 0);
  Shape shape;
  for (int axis = 0; axis < count_of(sizes); ++axis) {
    shape.push_back(sizes[axis] >= 0 ? Dim(sizes[axis]) : b.to_dim(b.take(row, b.dim(axis), 0)));
  }
  return shape;
}

/// The one value of a vector, if it is known to have no other.
std::optional<int64_t> uniform_length(Value lengths) {
  const auto value = lengths.produced_by<Broadcast>() != nullptr ? known_ints(lengths.operand(0)) : std::nullopt;
  return value && value->size() == 1 && value->front() > 0 ? std::optional(value->front()) : std::nullopt;
}

/// Where each element of a tensor is in the packed data of its parts along an axis, as [outer, axis, inner].
Value packed_positions(Builder& b, const Shape& shape, int axis, Value lengths) {
  const Dim outer = element_count(sizes_between(shape, 0, axis));
  const Dim inner = element_count(sizes_between(shape, axis + 1, count_of(shape)));
  const Value ends = b.add(Scan{Combine::kSum, 0}, {lengths});
  const auto uniform = uniform_length(lengths);
  const Value part = uniform ? b.arange(shape[axis]) / b.dim(*uniform) : count_at_most(b, ends, b.arange(shape[axis]));
  const Value length = b.along_axis(b.take(lengths, part, 0), 1, 3);
  const Value start = b.along_axis(b.take(ends, part, 0), 1, 3) - length;
  const Value row = start * b.dim(outer) + b.arange(outer, 0, 3) * length + (b.arange(shape[axis], 1, 3) - start);
  return row * b.dim(inner) + b.arange(inner, 2, 3);
}

}  // namespace

ElementType ElementType::of(Value element) {
  Ints sizes;
  for (const Dim& size : element.shape()) sizes.push_back(size.constant().value_or(-1));
  return {element.dtype(), sizes};
}

ElementType ElementType::merged_with(const ElementType& other) const {
  if (is_vacuous || other.is_vacuous) return is_vacuous ? other : *this;
  if (dtype != other.dtype) fail(Code::kInvalidModel, "a sequence cannot hold both {} and {}", dtype, other.dtype);
  if (!sizes || !other.sizes || sizes->size() != other.sizes->size()) return {dtype};
  Ints common = *sizes;
  for (int axis = 0; axis < count_of(common); ++axis) {
    if (common[axis] != (*other.sizes)[axis]) common[axis] = -1;
  }
  return {dtype, common};
}

Sequence::Sequence(DType dtype, Values elements)
    : type_{.dtype = dtype, .is_vacuous = true}, list_(std::move(elements)) {
  for (const Value element : *list_) type_ = type_.merged_with(ElementType::of(element));
}

Sequence Sequence::split(Builder& b, Value x, int axis, Value lengths, KeepDims keep) {
  const Value positions = flatten(packed_positions(b, x.shape(), axis, lengths));
  const Value data = b.add(Scatter{{kIndexed}}, {flatten(x), flatten(x), positions});
  ElementType type = ElementType::of(x);
  (*type.sizes)[axis] = uniform_length(lengths).value_or(-1);
  Value shapes = b.select(b.equal(b.arange(x.rank(), 1, 2), axis), b.along_axis(lengths, 0, 2), b.dims(x.shape()));
  if (keep == KeepDims::kNo) {
    type.sizes->erase(type.sizes->begin() + axis);
    shapes = b.concat({b.slice(shapes, 1, 0, axis), b.slice(shapes, 1, axis + 1, x.rank() - axis - 1)}, 1);
  }
  return {type, data, shapes};
}

Dim Sequence::length() const { return list_ ? Dim(count_of(*list_)) : shapes_.dim(0); }

Values Sequence::pack(Builder& b) const {
  if (!list_) return {b.local(data_), b.local(shapes_)};
  if (list_->empty()) return {b.full({0}, 0, type_.dtype), b.full({0, 0}, 0, DType::kI64)};
  int width = 0;
  for (const Value element : *list_) width = std::max(width, element.rank());
  Values parts;
  std::vector<Dim> table;
  for (const Value element : *list_) {
    parts.push_back(flatten(b.local(element)));
    table.insert(table.end(), element.shape().begin(), element.shape().end());
    table.insert(table.end(), width - element.rank(), -1);
  }
  return {b.concat(parts, 0), b.reshape(b.dims(table), {length(), width})};
}

Dim Sequence::resolve(Builder& b, Value position, const Dim& highest) const {
  const Dim given = read_dim(b, position, kAnyOffset);
  const Dim index = from_start(given, length());
  b.require_at_most(-length(), given, "the lowest position in the sequence is {}, but {} is asked for");
  b.require_at_most(index, highest, "position {} is asked for, but the highest in the sequence is {}");
  return clamp(index, 0, max(highest, 0));
}

Ranks Sequence::ranks() const {
  Ranks ranks;
  if (list_) {
    for (const Value element : *list_) ranks.insert(element.rank());
  } else {
    for (int rank = 0; rank <= shapes_.dim(1).constant().value_or(kMostOpenRank); ++rank) ranks.insert(rank);
  }
  return ranks;
}

Item Sequence::at(Builder& b, Value position) const {
  const Dim index = resolve(b, position, length() - 1);
  if (list_ && index.is_constant()) return b.local(list_->at(index.value()));
  if (type_.is_vacuous) fail(Code::kInvalidModel, "the sequence is empty");
  const Values packed = pack(b);
  Item element;
  Shape shape;
  if (type_.sizes) {
    shape = shape_at(b, packed[1], index, *type_.sizes);
  } else {
    const int most = *ranks().rbegin();
    b.require_at_most(packed[1].dim(1), most, "the sequence has elements of rank {}, but at most {} is provided for");
    const Value table = widen_table(b, packed[1], most);
    shape = shape_at(b, b.abs(table), index, Ints(most, -1));
    const Value is_size = b.less_equal(0, b.take(table, b.dim(index), 0));
    element.rank = OpenRank{b.to_dim(b.sum(b.cast(is_size, DType::kI64), {0})), ranks()};
  }
  element.tensor =
      b.reshape(b.take(packed[0], offset_of(b, packed[1], index) + b.arange(element_count(shape)), 0), shape);
  return element;
}

Sequence Sequence::spliced(Builder& b, const Dim& position, int removed, const Sequence& added) const {
  if (list_ && added.list_ && position.is_constant()) {
    Values elements = *list_;
    const auto place = elements.begin() + position.value();
    elements.insert(elements.erase(place, place + removed), added.list_->begin(), added.list_->end());
    return {type_.dtype, elements};
  }
  if (type_.is_vacuous) return added;
  const ElementType type = type_.merged_with(added.type_);
  const Values old = pack(b);
  const Values extra = added.pack(b);
  const auto splice = [&](Value whole, const Dim& start, const Dim& end, Value middle) {
    return b.concat({b.slice(whole, 0, 0, start), middle, b.slice(whole, 0, end, whole.dim(0) - end)}, 0);
  };
  const Dim total = old[0].dim(0);
  const Dim start = position == length() ? total : min(b.to_dim(offset_of(b, old[1], position)), total);
  const Dim end = removed == 0 ? start : clamp(b.to_dim(offset_of(b, old[1], position + removed)), start, total);
  const Dim width = max(old[1].dim(1), extra[1].dim(1));
  return {type, splice(old[0], start, end, extra[0]),
          splice(widen_table(b, old[1], width), position, min(position + removed, length()),
                 widen_table(b, extra[1], width))};
}

Sequence Sequence::inserted(Builder& b, Value position, const Item& element) const {
  if (element.has_strings) fail(Code::kUnsupported, "sequences of strings are not supported");
  const Value x = element.tensor;
  Sequence added(x.dtype(), {x});
  if (element.rank) {
    const Value is_size = b.less(b.arange(x.rank(), 1, 2), b.dim(element.rank->value));
    added = {{x.dtype()}, flatten(x), b.select(is_size, b.dims(x.shape()), -1)};
  }
  return spliced(b, position ? resolve(b, position, length()) : length(), 0, added);
}

Sequence Sequence::erased(Builder& b, Value position) const {
  return spliced(b, resolve(b, position ? position : b.dim(-1), length() - 1), 1, {type_.dtype, {}});
}

Value Sequence::joined(Builder& b, int64_t axis, bool stack) const {
  if (type_.is_vacuous) fail(Code::kInvalidModel, "the sequence is empty");
  if (!type_.sizes) fail(Code::kInvalidModel, "the elements differ in rank, so they cannot be joined");
  const int along = resolve_axis(axis, count_of(*type_.sizes) + (stack ? 1 : 0));
  if (list_) {
    Values parts;
    for (const Value element : *list_) parts.push_back(stack ? b.unsqueeze(element, {along}) : element);
    return b.concat(parts, along);
  }
  Shape shape = shape_at(b, shapes_, 0, *type_.sizes);
  if (stack) {
    shape.insert(shape.begin(), length());
    return b.move_axis(b.reshape(data_, shape), 0, along);
  }
  const Value lengths = b.take(shapes_, b.dim(along), 1);
  shape[along] = b.to_dim(b.sum(lengths, {0}));
  b.require_equal(data_.dim(0), element_count(shape), "the sequence has {} values, but joined it would have {}");
  return b.reshape(b.take(data_, packed_positions(b, shape, along, lengths), 0), shape);
}

}  // namespace temper::onnx
