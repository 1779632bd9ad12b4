// Cutting and extending tensors.
#include "import/onnx/operators.h"

namespace temper::onnx {
namespace {

/// A start or an end, counted from the start. Exporters write "all the way" as an extreme of int32 or int64.
Dim slice_bound(Builder& b, Value bound, const Dim& size) {
  const Dim given = read_dim(b, bound, kAnyOffset);
  const int64_t far = size.is_constant() ? kAnyOffset.max : INT32_MAX;
  if (provably(less_equal(far, given))) return size;
  if (provably(less_equal(given, -far))) return -1;
  return at_least_zero(b, given) == given ? given : from_start(given, size);
}

struct Range {
  Dim start;
  Dim count;
};

/// A range that misses the axis is empty wherever it starts, so forwards each bound needs only one limit.
Range slice_range(Builder& b, const Dim& size, const Dim& start, const Dim& end, const Dim& step) {
  if (provably(less(0, step))) {
    const Dim first = at_least_zero(b, start);
    return {first, at_least_zero(b, ceil_div(min(end, size) - first, step))};
  }
  b.require_equal(one_if_equal(step, 0), 0, "{} of the steps is zero, where {} may be");
  const Dim backwards = one_if_less(step, 0);
  const Dim first = clamp(start, 0, size - backwards);
  const Dim distance = (clamp(end, -backwards, size - backwards) - first) * (1 - backwards * 2);
  return {first, at_least_zero(b, ceil_div(distance, max(max(step, -step), 1)))};
}

Value slice(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value axes = node.optional_operand(3, "axes");
  const auto per_axis = [&](Value list, int64_t fallback) {
    return list ? spread_over_axes(b, scalars_of(list), axes, x.rank(), fallback) : Values(x.rank());
  };
  const Values starts = per_axis(node.operand(1, "starts"), 0);
  const Values ends = per_axis(node.operand(2, "ends"), kAnyOffset.max);
  const Values steps = per_axis(node.optional_input(4), 1);
  Value result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!starts[axis] && !ends[axis]) continue;
    if (!starts[axis] || !ends[axis]) fail(Code::kInvalidModel, "there are not as many starts as ends");
    const Dim& size = x.dim(axis);
    const Dim step = steps[axis] ? read_dim(b, steps[axis], kAnyOffset) : 1;
    const auto [start, count] =
        slice_range(b, size, slice_bound(b, starts[axis], size), slice_bound(b, ends[axis], size), step);
    result = count == 0 ? b.slice(result, axis, 0, 0) : b.slice(result, axis, start, count, count == 1 ? 1 : step);
  }
  return result;
}

Values split(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const int axis = node.axis(x.rank(), 0);
  const Value given = node.optional_operand(1, "split");
  const int64_t most = std::max<int64_t>(node.output_count(), kLongestAxisList);
  std::vector<Dim> sizes = given ? read_dims(b, given, kAnySize, most) : Shape();
  node.require_agrees("num_outputs", node.output_count());
  if (sizes.empty()) {
    const int count = node.output_count();
    sizes.assign(count, ceil_div(x.dim(axis), count));
    // Only from opset 18 may the last part be smaller.
    if (node.opset() >= 18) sizes.back() = x.dim(axis) - sizes.front() * (count - 1);
  }
  return split_by_sizes(b, x, axis, sizes);
}

Dim mirrored(const Dim& index, const Dim& size) {
  const Dim period = max(size * 2 - 2, 1);
  const Dim phase = floor_mod(index, period);
  return min(phase, period - phase);
}

/// Crops first, so that what is repeated is the border that remains.
Value extend(Builder& b, Value x, int axis, const Dim& before, const Dim& after, std::string_view mode) {
  if (before == 0 && after == 0) return x;
  Reindex padded{x.shape()};
  padded.shape[axis] += before + after;
  const Dim first = max(-before, 0);
  const Dim kept = x.dim(axis) - first - max(-after, 0);
  b.require_at_most(min(padded.shape[axis], 1), kept, "padding needs at least {} element to repeat, but has {}");
  for (int each = 0; each < x.rank(); ++each) padded.index.push_back(Reindex::position(each));
  const Dim index = padded.index[axis] - max(before, 0);
  padded.index[axis] = first + (mode == "edge"   ? clamp(index, 0, kept - 1)
                                : mode == "wrap" ? floor_mod(index, max(kept, 1))
                                                 : mirrored(index, kept));
  return b.add(padded, {x});
}

Value pad(Builder& b, const Call& node) {
  Value x = node.input(0);
  const Values amounts = scalars_of(node.operand(1, node.has("paddings") ? "paddings" : "pads"));
  if (amounts.size() % 2 != 0 || (!node.has_input(3) && count_of(amounts) != 2 * x.rank())) {
    fail(Code::kInvalidModel, "there are {} pads, but each axis needs two", amounts.size());
  }
  const auto middle = amounts.begin() + count_of(amounts) / 2;
  std::vector<Dim> before;
  for (const Value amount : spread_over_axes(b, {amounts.begin(), middle}, node.optional_input(3), x.rank(), 0)) {
    before.push_back(amount ? read_dim(b, amount, kAnyOffset) : 0);
  }
  std::vector<Dim> after(x.rank());
  // Where an amount is data, the padded size is read instead: later sizes then follow from one symbol that is no less
  // than 0.
  const Values ends = spread_over_axes(b, {middle, amounts.end()}, node.optional_input(3), x.rank(), 0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!ends[axis]) continue;
    const Dim start = x.dim(axis) + before[axis];
    after[axis] = read_dim(b, b.dim(start) + as_i64(ends[axis])) - start;
  }
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") {
    const Value fill = node.optional_operand(2, "value");
    const bool has_fill = fill && element_count(fill.shape()) != 0;
    return b.pad(x, before, after, has_fill ? b.cast(as_scalar(fill), x.dtype()) : b.scalar(0, x.dtype()));
  }
  for (int axis = 0; axis < x.rank(); ++axis) x = extend(b, x, axis, before[axis], after[axis], mode);
  return x;
}

Value center_crop_pad(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value axes = node.has("axes") ? b.ints(node.ints("axes")) : Value();
  const Values sizes = spread_over_axes(b, scalars_of(node.input(1)), axes, x.rank(), 0);
  Reindex centred;
  for (int axis = 0; axis < x.rank(); ++axis) {
    centred.shape.push_back(sizes[axis] ? read_dim(b, sizes[axis]) : x.dim(axis));
    const Dim excess = x.dim(axis) - centred.shape.back();
    centred.index.push_back(Reindex::position(axis) + floor_div(max(excess, 0), 2) - floor_div(max(-excess, 0), 2));
  }
  return b.add(centred, {x, b.scalar(0, x.dtype())});
}

}  // namespace

Operators slicing_operators() {
  return {
      {"CenterCropPad", center_crop_pad}, {"DynamicSlice", slice}, {"Pad", pad}, {"Slice", slice}, {"Split", split}};
}

}  // namespace temper::onnx
