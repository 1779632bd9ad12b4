// Operators that pick elements.
#include <bit>
#include <limits>

#include "import/detection/selection.h"
#include "import/tensorflow/operators.h"
#include "ir/checks.h"

namespace temper::tensorflow {
namespace {

Values slice(const Layer& layer) {
  Value x = layer.input(0);
  const std::vector<Dim> starts = layer.sizes(1, x.rank());
  const std::vector<Dim> sizes = layer.sizes(2, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    x = checked_slice(x, axis, starts[axis], sizes[axis] == -1 ? x.dim(axis) - starts[axis] : sizes[axis]);
  }
  return {x};
}

Dim from_start(const Dim& index, const Dim& size) { return index + size * one_if_less(index, 0); }

/// `x[begin:end:step]` along one axis, as Python means it.
Value python_slice(Value x, int axis, const std::optional<Dim>& begin, const std::optional<Dim>& end, int64_t step) {
  if (step == 0) fail(Code::kInvalidModel, "a slice has a stride of 0");
  const Dim size = x.dim(axis);
  const Dim low = step > 0 ? 0 : -1;
  const Dim high = size + low;
  const auto place = [&](const std::optional<Dim>& index, const Dim& otherwise) {
    if (!index) return otherwise;
    return provably(less_equal(INT32_MAX, *index)) ? high : clamp(from_start(*index, size), low, high);
  };
  const Dim first = place(begin, step > 0 ? low : high);
  const Dim stop = place(end, step > 0 ? high : low);
  return x.builder().slice(x, axis, first, max(-floor_div(first - stop, step), 0), step);
}

Values strided_slice(const Layer& layer) {
  Builder& b = layer.b;
  const Ints steps = layer.constant_ints(3);
  const int count = count_of(steps);
  const std::vector<Dim> begins = b.to_dims(layer.input(1), {});
  const std::vector<Dim> ends = b.to_dims(layer.input(2), {});
  if (count_of(begins) != count || count_of(ends) != count || count > 32) {
    fail(Code::kInvalidModel, "a slice has {} begins, {} ends and {} strides", begins.size(), ends.size(), count);
  }
  const auto mask = [&](const char* name) { return layer.fields.integer(name, 0) & ((int64_t{1} << count) - 1); };
  const auto has = [&](const char* name, int i) { return (mask(name) >> i & 1) != 0; };
  Value x = layer.input(0);
  int axis = 0;  // Of `x` as it is by now.
  for (int i = 0; i < count; ++i) {
    if (has("ellipsis_mask", i)) {
      const int later = count - 1 - i - std::popcount(static_cast<std::uint64_t>(mask("new_axis_mask") >> (i + 1)));
      axis = std::max(axis, x.rank() - later);
    } else if (has("new_axis_mask", i)) {
      x = b.unsqueeze(x, {axis++});
    } else if (has("shrink_axis_mask", i)) {
      x = b.squeeze(checked_slice(x, axis, from_start(begins[i], x.dim(axis)), 1), {axis});
    } else {
      x = python_slice(x, axis++, has("begin_mask", i) ? std::nullopt : std::optional(begins[i]),
                       has("end_mask", i) ? std::nullopt : std::optional(ends[i]), steps[i]);
    }
  }
  return {x};
}

Values reverse(const Layer& layer) {
  Value x = layer.input(0);
  for (const int axis : resolve_axes(layer.constant_ints(1), x.rank())) x = python_slice(x, axis, {}, {}, -1);
  return {x};
}

Values gather(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0);
  const int axis = resolve_axis(layer.input_count() > 2 ? layer.constant_int(2) : 0, x.rank());
  const Value indices = checked_index(b, layer.input(1), x.dim(axis));
  const int64_t given = layer.fields.integer("batch_dims", 0);
  if (given == 0) return {b.take(x, indices, axis)};
  const int batch_rank = resolve_axis(given < 0 ? given - 1 : given, indices.rank() + 1);
  if (batch_rank > axis) fail(Code::kInvalidModel, "batch_dims is {}, which is beyond axis {}", given, axis);
  Gather op{Shape(x.shape().begin(), x.shape().begin() + axis), axis_range(0, axis)};
  op.shape.insert(op.shape.end(), indices.shape().begin() + batch_rank, indices.shape().end());
  op.from.push_back(kIndexed);
  Axes added = axis_range(batch_rank, axis);
  for (int later = axis + 1; later < x.rank(); ++later) {
    added.push_back(count_of(op.shape));
    op.from.push_back(count_of(op.shape));
    op.shape.push_back(x.dim(later));
  }
  return {b.add(op, {x, b.unsqueeze(indices, added)})};
}

Values gather_nd(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0);
  const Value indices = layer.input(1);
  const int last = resolve_axis(-1, indices.rank());
  const int64_t depth = indices.dim(last).constant().value_or(0);
  if (depth < 1 || depth > x.rank()) fail(Code::kInvalidModel, "indices {} do not suit {}", indices.type(), x.type());
  Gather op{Shape(indices.shape().begin(), indices.shape().end() - 1), Axes(depth, kIndexed)};
  for (int axis = static_cast<int>(depth); axis < x.rank(); ++axis) {
    op.from.push_back(count_of(op.shape));
    op.shape.push_back(x.dim(axis));
  }
  Values operands = {x};
  for (const Value part : split_evenly(indices, last, depth)) {
    const Value index = checked_index(b, part, x.dim(count_of(operands) - 1));
    operands.push_back(b.unsqueeze(b.squeeze(index, {last}), axis_range(last, count_of(op.shape))));
  }
  return {b.add(op, operands)};
}

Values one_hot(const Layer& layer) {
  Builder& b = layer.b;
  const int rank = layer.input(0).rank() + 1;
  const int axis = resolve_axis(layer.fields.integer("axis", -1), rank);
  const Value indices = b.unsqueeze(b.cast(layer.input(0), DType::kI64), {axis});
  return {b.select(b.equal(indices, b.arange(layer.sizes(1, 1)[0], axis, rank)), layer.input(2, 0), layer.input(3, 0))};
}

/// The first of the ranked `flags`, which are 1 or 0, for as long as they are 1.
Value while_set(Value x, Value flags) {
  Builder& b = x.builder();
  return checked_slice(x, 0, 0, b.to_dim(b.sum(flags, axis_range(0, flags.rank()))));
}

Values where(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0);
  const Value flags = b.cast(b.cast(merge_axes(x, 0, x.rank()), DType::kBool), DType::kI32);
  const Value places = b.unsqueeze(while_set(largest(flags, 0, flags.dim(0)).positions, flags), {1});
  return {b.map(ScalarOp::kRem, places / b.dims(dense_strides(x.shape())), b.dims(x.shape()))};
}

/// The thresholds are fields in the first version, and then become inputs one by one.
Values non_max_suppression(const Layer& layer) {
  Builder& b = layer.b;
  const Value scores = b.with_rank(b.cast(layer.input(1, 1), DType::kF32), 2);
  const Ranking best = largest(scores, 1, scores.dim(1));
  const auto [first, second] =
      halves(pick_rows(b.with_rank(b.cast(layer.input(0, 2), DType::kF32), 3), best.positions));
  const auto threshold = [&](int index, double fallback) {
    return layer.input_count() > index ? b.cast(layer.input(index, 0), DType::kF32) : b.scalar(fallback, DType::kF32);
  };
  const Value is_candidate = b.less(threshold(4, -std::numeric_limits<double>::infinity()), best.values);
  const Value is_kept =
      b.add(Suppress{layer.sizes(2, 1)[0]},
            {b.concat({b.min(first, second), b.max(first, second)}, 2), b.cast(is_candidate, DType::kI32) - 1,
             threshold(3, layer.fields.real("iou_threshold", 0.5))});
  const Value flags = b.cast(is_kept, DType::kI32);
  const Value kept = b.take_along(best.positions, largest(flags, 1, flags.dim(1)).positions, 1);
  return {b.cast(while_set(b.squeeze(kept, {0}), flags), DType::kI32)};
}

}  // namespace

LayerTable indexing_operators() {
  return {
      {"Gather", gather},
      {"GatherNd", gather_nd},
      {"GatherV2", gather},
      {"NonMaxSuppression", non_max_suppression},
      {"NonMaxSuppressionV2", non_max_suppression},
      {"NonMaxSuppressionV3", non_max_suppression},
      {"OneHot", one_hot},
      {"ResourceGather", gather},
      {"ReverseV2", reverse},
      {"Slice", slice},
      {"StridedSlice", strided_slice},
      {"Where", where},
  };
}

}  // namespace temper::tensorflow
