// Sorting, and operators whose results have a size that depends on the data.
#include "import/onnx/loops.h"
#include "import/onnx/operators.h"

namespace temper::onnx {
namespace {

Values top_k(Builder& b, const Call& node) {
  const int last = node.input(0).rank() - 1;
  const int axis = node.axis(last + 1, -1);
  const Value x = b.move_axis(node.input(0), axis, last);
  const Dim count = read_dim(b, node.operand(1, "k"));
  b.require_at_most(count, x.dim(last), "K is {}, but the axis has only {} elements");
  const Value positions = b.add(Sort{count, node.flag("largest", true)}, {x});
  return {b.move_axis(b.take_along(x, positions, last), last, axis), b.move_axis(positions, last, axis)};
}

/// [rank, count], from positions in the flattened tensor.
Value coordinates_of(Builder& b, Value positions, const Shape& shape) {
  const auto column = [&](const Shape& sizes) { return b.along_axis(b.dims(sizes), 0, 2); };
  return b.map(ScalarOp::kRem, positions / column(dense_strides(shape)), column(shape));
}

Value non_zero(Builder& b, const Call& node) {
  const Value x = node.input(0);
  return coordinates_of(b, true_positions(b, flatten(b.cast(x, DType::kBool))), x.shape());
}

Value compress(Builder& b, const Call& node) {
  const Value x = node.has("axis") ? node.input(0) : flatten(node.input(0));
  const int axis = node.axis(x.rank(), 0);
  const Value mask = flatten(b.cast(node.input(1), DType::kBool));
  return b.take(x, true_positions(b, b.slice(mask, 0, 0, min(mask.dim(0), x.dim(axis)))), axis);
}

Value ascending(Builder& b, Value vector) { return b.add(Sort{vector.dim(0)}, {vector}); }

/// `result[order[i]] = values[i]`
Value unpermute(Builder& b, Value values, Value order) { return b.add(Scatter{{kIndexed}}, {values, values, order}); }

/// Sorts by each column from the last to the first, which works because the sort is stable.
Value row_order(Builder& outer, Value rows) {
  const auto by_column = [&](Builder& b, Value number, const Items& states) {
    const Value order = states[0].tensor;
    const Value keys = b.take(b.take(rows, b.dim(rows.dim(1) - 1) - number, 1), order, 0);
    return Trip{{b.take(order, ascending(b, keys), 0)}};
  };
  return build_loop(outer, {outer.dim(rows.dim(1))}, {outer.arange(rows.dim(0))}, by_column).states[0].tensor;
}

Values unique(Builder& b, const Call& node) {
  const Value x = node.has("axis") ? node.input(0) : flatten(node.input(0));
  const int axis = node.axis(x.rank(), 0);
  const Value moved = b.move_axis(x, axis, 0);
  const Dim& size = x.dim(axis);
  const Value rows = b.reshape(moved, {size, element_count(sizes_between(moved.shape(), 1, x.rank()))});
  const Value order = row_order(b, rows);
  const Value position = b.arange(size);
  const Value differs = ~b.equal(b.take(rows, order, 0), b.take(rows, b.take(order, position - 1, 0), 0));
  const Value starts_run = b.reduce(Combine::kMax, differs, {1}, KeepDims::kNo) | b.equal(position, 0);
  const Value starts = true_positions(b, starts_run);
  Value firsts = b.take(order, starts, 0);
  Value groups = unpermute(b, b.add(Scan{Combine::kSum, 0}, {b.cast(starts_run, DType::kI64)}) - 1, order);
  Value counts = b.pad(starts, {-1}, {1}, b.dim(size)) - starts;
  if (!node.flag("sorted", true)) {
    const Value by_appearance = ascending(b, firsts);
    firsts = b.take(firsts, by_appearance, 0);
    groups = b.take(unpermute(b, b.arange(starts.dim(0)), by_appearance), groups, 0);
    counts = b.take(counts, by_appearance, 0);
  }
  return {b.take(x, firsts, axis), firsts, groups, counts};
}

/// As (low, low, high, high).
Value box_corners(Builder& b, const Call& node) {
  const Value boxes = b.cast(node.input(0), DType::kF32);
  require_rank(boxes, 3, "the tensor of boxes");
  const Values halves = split_by_sizes(b, boxes, 2, {2, 2});
  if (node.flag("center_point_box")) return b.concat({halves[0] - halves[1] / 2, halves[0] + halves[1] / 2}, 2);
  return b.concat({b.min(halves[0], halves[1]), b.max(halves[0], halves[1])}, 2);
}

Value non_max_suppression(Builder& b, const Call& node) {
  const Value corners = box_corners(b, node);
  const Value scores = b.cast(node.input(1), DType::kF32);
  require_rank(scores, 3, "the tensor of scores");
  b.require_equal(scores.dim(0), corners.dim(0), "there are scores for {} images, but boxes for {}");
  b.require_equal(scores.dim(2), corners.dim(1), "there are {} scores for each class, but {} boxes");
  const auto setting = [&](int index) {
    return node.has_input(index) ? b.cast(as_scalar(node.input(index)), DType::kF32) : b.scalar(0, DType::kF32);
  };
  const Dim& count = scores.dim(2);
  const Dim groups = scores.dim(0) * scores.dim(1);
  const Value order = b.add(Sort{count, true}, {scores});
  const Value ranked = b.add(Gather{joined(scores.shape(), {4}), {0, kIndexed, 3}}, {corners, b.unsqueeze(order, {3})});
  const Value labels = node.has_input(4) ? b.cast(b.less(setting(4), b.take_along(scores, order, 2)), DType::kI32) - 1
                                         : b.full(scores.shape(), 0, DType::kI32);
  const Dim limit = node.has_input(2) ? clamp(read_dim(b, node.input(2), kAnyOffset), 0, count) : 0;
  const Value is_kept =
      b.add(Suppress{limit}, {b.reshape(ranked, {groups, count, 4}), b.reshape(labels, {groups, count}), setting(3)});
  const Value kept = true_positions(b, flatten(is_kept));
  const Value image_and_class = b.slice(coordinates_of(b, kept, scores.shape()), 0, 0, 2);
  return b.transpose(b.concat({image_and_class, b.with_rank(b.take(flatten(order), kept, 0), 2)}, 0), {1, 0});
}

}  // namespace

Operators selection_operators() {
  return {{"Compress", compress},
          {"NonMaxSuppression", non_max_suppression},
          {"NonZero", non_zero},
          {"TopK", top_k},
          {"Unique", unique}};
}

}  // namespace temper::onnx
