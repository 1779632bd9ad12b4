#include "import/onnx/shape_math.h"

#include <algorithm>

#include "import/onnx/item.h"
#include "ir/checks.h"
#include "support/tensors.h"

namespace temper::onnx {
namespace {

int symbol_count(const Dim& size) {
  int count = 0;
  size.for_each_symbol([&](const Atom&) { ++count; });
  return count;
}

/// Axes that may only be known at run time, counted from the start. One that is not among the first `count` is an
/// error.
Value checked_axes(Builder& b, Value axes, int rank, int count) {
  axes = as_i64(axes);
  const Value resolved = b.select(b.less(axes, 0), axes + rank, axes);
  const Value is_valid = b.less_equal(0, resolved) & b.less(resolved, count);
  const Value are_valid = b.reduce(Combine::kMin, is_valid, axis_range(0, axes.rank()), KeepDims::kNo);
  Items items(1);
  items.front().tensor = resolved;
  return require_condition(b, are_valid, true, text("an axis is out of range for rank {}", rank), items).front().tensor;
}

Value build_from(Builder& b, Value axis, int first, int count, const std::function<Value(Builder&, int)>& build) {
  if (first + 1 >= count) return build(b, first);
  const auto matches = b.subgraph();
  const auto other = b.subgraph();
  matches->output("", build(*matches, first));
  other->output("", build_from(*other, axis, first + 1, count, build));
  return b.add_if(b.equal(axis, first), *matches, *other).front();
}

}  // namespace

Axes resolve_distinct_axes(const Ints& axes, int rank) {
  Axes result;
  for (const int64_t axis : axes) {
    const int resolved = resolve_axis(axis, rank);
    if (std::ranges::count(result, resolved) > 0) fail(Code::kInvalidModel, "axes {} repeat an axis", bracketed(axes));
    result.push_back(resolved);
  }
  return result;
}

void require_rank(Value x, int least, int most, std::string_view role) {
  if (x.rank() >= least && x.rank() <= most) return;
  const std::string_view bound = least == most ? "" : x.rank() < least ? "at least " : "at most ";
  fail(Code::kInvalidModel, "{} is {}, but must have rank {}{}", role, x.type(), bound,
       x.rank() < least ? least : most);
}

Shape sizes_between(const Shape& shape, int first, int end) {
  TEMPER_CHECK(0 <= first && first <= end && end <= count_of(shape));
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Value flatten(Value x) { return x.builder().reshape(x, {element_count(x.shape())}); }

Value as_scalar(Value x) { return x.builder().reshape(x, {}); }

Value pick(Value x, int axis, const Dim& index) {
  return x.builder().squeeze(x.builder().slice(x, axis, index, 1), {axis});
}

Value reversed(Value x, int axis) { return x.builder().slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Value size_as(Builder& b, const Dim& size, DType dtype) { return b.cast(b.dim(size), dtype); }

Value as_i64(Value x) { return to_integer(x.builder(), x, DType::kI64); }

std::optional<Ints> known_ints(Value x) {
  if (x.constant() != nullptr) return to_ints(*x.constant());
  if (element_count(x.shape()) == 0) return Ints{};
  const auto dims = x.dims();
  return dims ? static_sizes(*dims) : std::nullopt;
}

Ints require_known_ints(Value x, std::string_view role) {
  const auto values = known_ints(x);
  if (!values) fail(Code::kUnsupported, "{} must be a constant", role);
  return *values;
}

Dim read_dim(Builder& b, Value x, Interval bounds) {
  x = as_scalar(as_i64(b.local(x)));
  if (bounds != kAnyOffset) return b.to_dim(x, bounds);
  if (const auto dims = x.dims()) {
    const auto constant = dims->front().constant();
    return constant ? Dim(std::clamp(*constant, bounds.min, bounds.max)) : dims->front();
  }
  return b.to_dim(b.clamp(x, b.dim(bounds.min), b.dim(bounds.max)), bounds);
}

std::vector<Dim> read_dims(Builder& b, Value x, Interval bounds, int64_t most) {
  std::vector<Dim> dims;
  for (const Value scalar : scalars_of(x, most)) dims.push_back(read_dim(b, scalar, bounds));
  return dims;
}

Dim at_least_zero(const Builder& b, const Dim& size) {
  const Dim clamped = max(size, 0);
  if (clamped == size || clamped.is_constant()) return clamped;
  const auto has_size = [&](const ValueInfo& value) { return std::ranges::count(value.type.shape, size) > 0; };
  return std::ranges::any_of(b.graph().values, has_size) ? size : clamped;
}

Value with_simple_sizes(Builder& b, Value x, std::map<std::string, Dim>& symbols) {
  // A size that mentions more symbols than this gets its own. A feature pyramid's anchors, with five levels, mention
  // 10.
  constexpr int kMostSymbols = 32;
  Shape shape = x.shape();
  for (Dim& size : shape) {
    if (symbol_count(size) <= kMostSymbols) continue;
    const auto [entry, is_new] = symbols.try_emplace(size.str());
    if (is_new) {
      entry->second = b.fresh_symbol();
      b.add(ReadDim{entry->second}, {b.dim(size)});
    }
    size = entry->second;
  }
  return b.reshape(x, shape);
}

Dim from_start(const Dim& position, const Dim& size) {
  if (provably(less_equal(0, position))) return position;
  return provably(less(position, 0)) ? position + size : position + size * one_if_less(position, 0);
}

Value from_start(Value indices, const Dim& size) {
  Builder& b = indices.builder();
  indices = checked_index(b, indices, -size, size - 1);
  const auto is_from_start = [](int64_t index) { return index >= 0; };
  if (indices.constant() != nullptr && std::ranges::all_of(to_ints(*indices.constant()), is_from_start)) return indices;
  indices = as_i64(indices);
  return b.select(b.less(indices, 0), indices + b.dim(size), indices);
}

Values spread_over_axes(Builder& b, const Values& values, Value axes, int rank, int64_t fallback) {
  const Values targets = scalars_of(axes ? axes : b.arange(count_of(values)));
  if (targets.size() != values.size()) {
    fail(Code::kInvalidModel, "there are {} axes, but values for {}", targets.size(), values.size());
  }
  Values spread(rank);
  if (const auto known = known_ints(axes ? axes : b.arange(count_of(values)))) {
    const Axes resolved = resolve_distinct_axes(*known, rank);
    for (int i = 0; i < count_of(values); ++i) spread[resolved[i]] = values[i];
    return spread;
  }
  const Value resolved = checked_axes(b, flatten(axes), rank, rank);
  spread.assign(rank, b.dim(fallback));
  for (int i = 0; i < count_of(values); ++i) {
    const Value target = pick(resolved, 0, i);
    for (int axis = 0; axis < rank; ++axis)
      spread[axis] = b.select(b.equal(target, axis), as_i64(values[i]), spread[axis]);
  }
  return spread;
}

Value mark_axes(Builder& b, Value axes, int rank) {
  const Value matches = b.equal(b.arange(rank, 0, 2), checked_axes(b, flatten(axes), rank, rank));
  return b.reduce(Combine::kMax, matches, {1}, KeepDims::kNo);
}

Value squeeze_axes(Builder& b, Value x, Value axes) {
  if (const auto known = known_ints(axes)) {
    Axes resolved = resolve_distinct_axes(*known, x.rank());
    std::ranges::sort(resolved);
    for (const int axis : resolved) b.require_equal(x.dim(axis), 1, "an axis to remove has size {}, but needs {}");
    return b.squeeze(x, resolved);
  }
  const int removed = count_of(scalars_of(axes));
  require_rank(x, removed, INT32_MAX, "the input");
  const Value kept = b.add(Sort{x.rank() - removed}, {b.cast(mark_axes(b, axes, x.rank()), DType::kI32)});
  return b.reshape(x, read_dims(b, b.take(b.dims(x.shape()), kept, 0)));
}

Value for_axis(Builder& b, Value axis, int rank, int count, const std::function<Value(Builder&, int)>& build) {
  axis = as_scalar(axis);
  const auto known = known_ints(axis);
  const int first = resolve_axis(known ? known->front() : 0, rank);
  if (first >= count) fail(Code::kInvalidModel, "the axis is {}, but must be below {}", first, count);
  return known ? build(b, first) : build_from(b, checked_axes(b, axis, rank, count), 0, count, build);
}

Values split_by_sizes(Builder& b, Value x, int axis, const std::vector<Dim>& sizes) {
  for (const Dim& size : sizes) b.require_at_most(0, size, "a part needs a size of at least {}, but has {}");
  Dim total = 0;
  for (const Dim& size : sizes) total += size;
  b.require_equal(total, x.dim(axis), "the parts add up to {}, but the axis has size {}");
  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(b.slice(x, axis, start, size));
    start += size;
  }
  return parts;
}

Value count_at_most(Builder& b, Value sorted, Value values) {
  const int last = values.rank();
  return b.sum(b.cast(b.less_equal(sorted, b.unsqueeze(values, {last})), DType::kI64), {last}, KeepDims::kNo);
}

Value true_positions(Builder& b, Value mask) {
  const Value flags = b.cast(mask, DType::kI64);
  const Dim count = b.to_dim(b.sum(flags, {0}), {0, mask.dim(0).bounds().max});
  const Value places = b.select(mask, b.add(Scan{Combine::kSum, 0}, {flags}) - 1, -1);
  return b.add(Scatter{{kIndexed}}, {b.full({count}, 0, DType::kI64), b.arange(mask.dim(0)), places});
}

}  // namespace temper::onnx
