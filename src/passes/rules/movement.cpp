#include <algorithm>

#include "passes/axis_orders.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "support/tensors.h"

namespace temper {
namespace {

bool all_are(const std::vector<Dim>& dims, int64_t value) {
  return std::all_of(dims.begin(), dims.end(), [&](const Dim& dim) { return dim == value; });
}

// reshape(reshape(x)) -> reshape(x), and a reshape to the same shape -> x
std::optional<Value> merge_reshapes(Builder& b, const Match<Reshape>& reshape) {
  const Value x = reshape.input(0);
  if (x.shape() == reshape.op.shape) return x;
  if (x.produced_by<Reshape>() == nullptr) return std::nullopt;
  return b.reshape(x.operand(0), reshape.op.shape);
}

// broadcast(broadcast(x)) -> broadcast(x), and a broadcast to the same shape -> x
std::optional<Value> merge_broadcasts(Builder& b, const Match<Broadcast>& broadcast) {
  const Value x = broadcast.input(0);
  if (x.shape() == broadcast.op.shape) return x;
  if (without_broadcast(x) == x) return std::nullopt;
  return b.add(broadcast.op, {without_broadcast(x)});
}

// reshape(broadcast(x)) -> broadcast(reshape(x)), if only axes of size 1 come and go
std::optional<Value> reshape_before_broadcast(Builder& b, const Match<Reshape>& reshape) {
  const Value small = without_broadcast(reshape.input(0));
  if (small == reshape.input(0) || small.rank() == 0) return std::nullopt;
  const std::optional<Axes> sources = axes_kept_by_reshape(reshape.input(0).shape(), reshape.op.shape);
  if (!sources) return std::nullopt;
  Shape shape;
  for (const int source : *sources) shape.push_back(source < 0 ? 1 : small.dim(source));
  return b.broadcast(b.reshape(small, shape), reshape.op.shape);
}

// slice(slice(x)) -> slice(x), and a slice of everything -> x
std::optional<Value> merge_slices(Builder& b, const Match<Slice>& outer) {
  const Value x = outer.input(0);
  if (x.shape() == outer.op.shape && all_are(outer.op.starts, 0) && all_are(outer.op.steps, 1)) return x;
  const auto* inner = x.produced_by<Slice>();
  if (inner == nullptr) return std::nullopt;
  Slice merged = outer.op;
  for (int axis = 0; axis < x.rank(); ++axis) {
    merged.starts[axis] = inner->starts[axis] + inner->steps[axis] * outer.op.starts[axis];
    merged.steps[axis] *= inner->steps[axis];
  }
  return b.add(merged, {x.operand(0)});
}

// slice(broadcast(x)) -> broadcast(slice(x))
std::optional<Value> slice_before_broadcast(Builder& b, const Match<Slice>& slice) {
  const Value small = without_broadcast(slice.input(0));
  if (small == slice.input(0) || small.rank() == 0) return std::nullopt;
  Slice inner = slice.op;
  for (int axis = 0; axis < small.rank(); ++axis) {
    if (small.dim(axis) != 1) continue;
    inner.shape[axis] = inner.steps[axis] = 1;
    inner.starts[axis] = 0;
  }
  return b.add(Broadcast{slice.op.shape}, {b.add(inner, {small})});
}

// slice(concat(..., x, ...)) -> slice(x), if it lies within x
std::optional<Value> slice_one_part(Builder& b, const Match<Slice>& slice) {
  const auto* concat = slice.input(0).produced_by<Concat>();
  if (concat == nullptr || slice.op.steps[concat->axis] != 1) return std::nullopt;
  Slice inner = slice.op;
  Dim& start = inner.starts[concat->axis];
  for (const Value& part : operands_of(slice.input(0))) {
    const Dim& size = part.dim(concat->axis);
    if (provably(less_equal(0, start)) && provably(less_equal(start + inner.shape[concat->axis], size))) {
      return b.add(inner, {part});
    }
    start = start - size;
  }
  return std::nullopt;
}

// concat(x, concat(y, z), empty) -> concat(x, y, z), concat(x) -> x
std::optional<Value> merge_concats(Builder& b, const Match<Concat>& concat) {
  // Beyond this, flattening a long chain would take quadratic time.
  constexpr std::size_t kMostFlattenedParts = 64;
  const int axis = concat.op.axis;
  Values parts;
  for (const Value& part : concat.inputs) {
    const auto* inner = part.produced_by<Concat>();
    if (inner != nullptr && inner->axis == axis && concat.is_used_once(part) &&
        part.producer()->inputs.size() < kMostFlattenedParts) {
      for (const Value& inner_part : operands_of(part)) parts.push_back(inner_part);
    } else if (part.dim(axis) != 0) {
      parts.push_back(part);
    }
  }
  if (parts.size() <= 1) return parts.empty() ? concat.input(0) : parts.front();
  if (parts == concat.inputs) return std::nullopt;
  return b.add(concat.op, parts);
}

// gather(x, c) -> reshape(slice(x)), if c is one index
std::optional<Value> gather_as_slice(Builder& b, const Match<Gather>& gather) {
  if (gather.inputs.size() != 2 || !gather.input(1).scalar()) return std::nullopt;
  const Value x = gather.input(0);
  const Axes& from = gather.op.from;
  const int axis = static_cast<int>(std::find(from.begin(), from.end(), kIndexed) - from.begin());
  const int64_t index = to_ints(*gather.input(1).constant()).front();
  if (index < 0 || !provably(less(index, x.dim(axis)))) return std::nullopt;
  int previous = -1;
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    if (from[other] <= previous || gather.op.shape[from[other]] != x.dim(other)) return std::nullopt;
    previous = from[other];
  }
  const Value slice = b.slice(x, axis, index, 1);
  if (element_count(slice.shape()) != element_count(gather.op.shape)) return std::nullopt;
  return b.reshape(slice, gather.op.shape);
}

/// The indices as a linear function of the position in a tensor that they broadcast to, if they are constant, lie in
/// `[0, size)` and are one.
std::optional<Dim> linear_indices(Value indices, const Dim& size) {
  const Tensor* constant = indices.constant();
  if (constant == nullptr || constant->element_count() < 2) return std::nullopt;
  const Ints values = to_ints(*constant);
  const auto [least, most] = std::ranges::minmax(values);
  if (least < 0 || most > INT32_MAX || !provably(less(most, size))) return std::nullopt;
  Dim formula = values[0];
  int64_t block = 1;  // The first so many values are known to follow the formula.
  for (int axis = indices.rank() - 1; axis >= 0; --axis) {
    const int64_t extent = constant->shape()[axis];
    if (extent == 1) continue;
    const int64_t step = values[block] - values[0];
    for (int64_t i = block; i < block * extent; ++i) {
      if (values[i] != values[i - block] + step) return std::nullopt;
    }
    formula += step * Reindex::position(axis);
    block *= extent;
  }
  return formula;
}

// gather(x, c) -> reindex(x), if c steps evenly along several axes, as the windows of an exported unfold do
std::optional<Value> gather_as_windows(Builder& b, const Match<Gather>& gather) {
  if (gather.inputs.size() != 2 ||
      std::ranges::count_if(gather.input(1).shape(), [](const Dim& size) { return size != 1; }) < 2)
    return std::nullopt;
  const Value x = gather.input(0);
  Reindex windows{gather.op.shape};
  for (const int from : gather.op.from) {
    const std::optional<Dim> index =
        from == kIndexed ? linear_indices(gather.input(1), x.dim(count_of(windows.index))) : Reindex::position(from);
    if (!index) return std::nullopt;
    windows.index.push_back(*index);
  }
  return b.add(windows, {x});
}

// map(reshape(x), c) -> reshape(map(x, c)), which brings a bias or an activation back to the GEMM before it
std::optional<Value> map_before_reshape(Builder& b, const Match<Map>& map) {
  const Value reshaped = map.input(0);
  if (reshaped.produced_by<Reshape>() == nullptr || !map.is_used_once(reshaped) ||
      reshaped.shape() != map.type().shape) {
    return std::nullopt;
  }
  const Value x = reshaped.operand(0);
  if (x.producer() == nullptr || !(is_gemm(x.producer()->op) || x.producer()->op.is<Map>())) return std::nullopt;
  Values operands = {x};
  for (int i = 1; i < count_of(map.inputs); ++i) {
    const Value operand = map.input(i);
    if (!is_channel_constant(operand)) return std::nullopt;
    if (operand.rank() == 0) {
      operands.push_back(operand);
      continue;
    }
    const Dim& channels = operand.shape().back();
    if (x.rank() == 0 || x.shape().back() != channels) return std::nullopt;
    operands.push_back(b.along_axis(b.reshape(operand, {channels}), x.rank() - 1, x.rank()));
  }
  return b.reshape(b.add(map.op, operands), map.type().shape);
}

}  // namespace

Rules movement_rules() {
  return {TEMPER_RULE(merge_reshapes),    TEMPER_RULE(merge_broadcasts),       TEMPER_RULE(reshape_before_broadcast),
          TEMPER_RULE(merge_slices),      TEMPER_RULE(slice_before_broadcast), TEMPER_RULE(slice_one_part),
          TEMPER_RULE(merge_concats),     TEMPER_RULE(gather_as_slice),        TEMPER_RULE(gather_as_windows),
          TEMPER_RULE(map_before_reshape)};
}

}  // namespace temper
