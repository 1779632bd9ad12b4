// Layers that reduce, normalise or select along axes.
#include <algorithm>
#include <limits>

#include "tensorrt/network/emitter.h"

namespace temper::tensorrt {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Operands reduce(Emitter& e) {
  const auto& layer = e.settings<IReduceLayer>();
  const Operand x = e.in(0);
  const char* const op =
      entry_for(layer.getOperation(), {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"});
  return {e.op(op, {x, e.list(e.axes(layer.getReduceAxes(), x))},
               {{"keepdims", layer.getKeepDimensions()}, {"noop_with_empty_axes", 1}})};
}

Operands cumulative(Emitter& e) {
  const auto& layer = e.settings<ICumulativeLayer>();
  e.require_explicit_batch();
  return {
      e.op("CumSum", {e.in(0), e.integers(1)}, {{"exclusive", layer.getExclusive()}, {"reverse", layer.getReverse()}})};
}

Operands softmax(Emitter& e) {
  const Operand x = e.in(0);
  return {e.op("Softmax", {x}, {{"axis", e.one_axis(e.settings<ISoftMaxLayer>().getAxes(), x)}})};
}

Operands ragged_softmax(Emitter& e) {
  const Operand x = e.in(0);
  const Operand counts = e.op("Less", {e.count_up_to(e.size(x, x.rank() - 1)), e.cast(e.in(1), DType::kI64)});
  const Operand y = e.op("Softmax", {e.op("Where", {counts, x, e.scalar(-kInfinity, x.dtype)})}, {{"axis", -1}});
  return {e.op("Where", {counts, y, e.scalar(0, x.dtype)})};
}

Operand affine(Emitter& e, const Operand& x, const Operand& scale, const Operand& bias) {
  return e.op("Add", {e.op("Mul", {x, scale}), bias});
}

Operands normalization(Emitter& e) {
  const auto& layer = e.settings<INormalizationLayer>();
  const Operands given = e.alike();
  const Operand& x = given[0];
  if (const int64_t groups = layer.getNbGroups(); groups != 1) {
    if (x.rank() < 2 || x.shape[1] < 0 || groups < 1 || x.shape[1] % groups != 0)
      fail(Code::kInvalidArgument, "the channels of {} cannot be in {} groups", shape_text(x.shape), groups);
    const auto per_channel = [&](const Operand& values) {
      const Operand by_group = e.reshape(values, e.list({groups, -1}));
      return e.reshape(e.op("Expand", {by_group, e.list({groups, x.shape[1] / groups})}), e.list({-1}));
    };
    return {e.op("GroupNormalization", {x, per_channel(given[1]), per_channel(given[2])},
                 {{"epsilon", layer.getEpsilon()}, {"num_groups", groups}})};
  }
  const Sizes axes = e.axes(layer.getAxes(), x);
  if (axes.empty()) fail(Code::kInvalidArgument, "it has no axes to normalise over");
  // The axes go last, where they usually are.
  Sizes order = in_order(x.rank());
  std::ranges::stable_partition(order, [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; });
  const int first = x.rank() - static_cast<int>(axes.size());
  const Attributes attributes = {{"epsilon", layer.getEpsilon()}, {"axis", first}};
  const auto is_per_element = [&](const Operand& values) {
    return values.rank() == x.rank() &&
           std::equal(x.shape.begin() + first, x.shape.end(), values.shape.begin() + first) &&
           std::count(values.shape.begin(), values.shape.begin() + first, 1) == first;
  };
  if (axes.front() == first && is_per_element(given[1]) && is_per_element(given[2])) {
    const Operand shape = e.sizes(x, first, x.rank());
    return {e.op("LayerNormalization", {x, e.reshape(given[1], shape), e.reshape(given[2], shape)}, attributes)};
  }
  const Operand moved = e.transpose(x, order);
  const Operand ones = e.op("Expand", {e.scalar(1, x.dtype), e.sizes(moved, first, x.rank())});
  Sizes back(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) back[order[axis]] = axis;
  return {affine(e, e.transpose(e.op("LayerNormalization", {moved, ones}, attributes), back), given[1], given[2])};
}

Operands top_k(Emitter& e) {
  const auto& layer = e.settings<ITopKLayer>();
  const Operand x = e.in(0);
  const Operand k = e.has(1) ? e.reshape(e.integers(1), e.list({1})) : e.list({layer.getK()});
  const Operands found =
      e.ops(2, "TopK", {x, k},
            {{"axis", e.one_axis(layer.getReduceAxes(), x)}, {"largest", layer.getOperation() == TopKOperation::kMAX}});
  return {found[0], e.cast(found[1], dtype_of(layer.getIndicesType()))};
}

Operands non_zero(Emitter& e) {
  e.require_explicit_batch();
  return {e.cast(e.op("NonZero", {e.in(0)}), dtype_of(e.settings<INonZeroLayer>().getIndicesType()))};
}

/// `scores` is [images, boxes, classes]. Those that are not among an image's `limit` best are made too low to count.
Operand only_the_best(Emitter& e, const Operand& scores, int64_t limit) {
  const Operand flat = e.op("Flatten", {scores});
  if (flat.shape[1] >= 0 && flat.shape[1] <= limit) return scores;
  const Operands best = e.ops(2, "TopK", {flat, e.op("Min", {e.sizes(flat, 1, 2), e.list({limit})})});
  const Operand none = e.op("Expand", {e.scalar(-kInfinity, flat.dtype), e.op("Shape", {flat})});
  return e.reshape(e.op("ScatterElements", {none, best[1], best[0]}, {{"axis", 1}}), e.op("Shape", {scores}));
}

/// A stable sort.
Operand rows_sorted_by(Emitter& e, const Operand& rows, const Operand& keys, bool is_descending) {
  return e.op("Gather", {rows, e.ops(2, "TopK", {keys, e.op("Shape", {keys})}, {{"largest", is_descending}})[1]});
}

Operands non_maximum_suppression(Emitter& e) {
  const auto& layer = e.settings<INMSLayer>();
  e.require_explicit_batch();
  Operand boxes = e.cast(e.in(0), DType::kF32);
  const Operand given = e.cast(e.in(1), DType::kF32);
  if (given.rank() != 3 || (boxes.rank() != 3 && boxes.rank() != 4)) {
    fail(Code::kInvalidArgument,
         "the boxes are {} and the scores {}, but must be [n, boxes, (classes,) 4] and "
         "[n, boxes, classes]",
         shape_text(boxes.shape), shape_text(given.shape));
  }
  const Operand scores = e.transpose(only_the_best(e, given, layer.getTopKBoxLimit()), {0, 2, 1});
  const auto threshold = [&](int input) {
    return e.has(input) ? e.cast(e.in(input), DType::kF32) : e.scalar(0, DType::kF32);
  };
  const auto suppress = [&](const Operand& candidates, const Operand& their_scores) {
    return e.op("NonMaxSuppression", {candidates, their_scores, e.integers(2), threshold(3), threshold(4)},
                {{"center_point_box", layer.getBoundingBoxFormat() == BoundingBoxFormat::kCENTER_SIZES}});
  };
  if (boxes.rank() == 4 && boxes.shape[2] == 1) boxes = e.squeeze(boxes, {2});
  Operand rows;
  if (boxes.rank() == 3) {
    rows = suppress(boxes, scores);
  } else {  // Each class has boxes of its own, so it is treated as an image.
    const Operand images = e.op("ReduceProd", {e.sizes(scores, 0, 2)});
    const Operand count = e.sizes(scores, 2, 3);
    rows = suppress(e.reshape(e.transpose(boxes, {0, 2, 1, 3}), e.join_lists({images, count, e.list({4})})),
                    e.reshape(scores, e.join_lists({images, e.list({1}), count})));
    const auto column = [&](int index) { return e.op("Gather", {rows, e.list({index})}, {{"axis", 1}}); };
    const Operand classes = e.size(scores, 1);
    rows = e.op("Concat", {e.op("Div", {column(0), classes}), e.op("Mod", {column(0), classes}), column(2)},
                {{"axis", 1}});
  }
  // By image, and then by score.
  rows = rows_sorted_by(e, rows, e.op("GatherND", {scores, rows}), true);
  rows = rows_sorted_by(e, rows, e.op("Gather", {rows, e.integer(0)}, {{"axis", 1}}), false);
  return {e.cast(rows, dtype_of(layer.getIndicesType())), e.cast(e.size(rows, 0), DType::kI32)};
}

}  // namespace

LowerTable axis_layers() {
  return {{LayerType::kREDUCE, reduce},
          {LayerType::kCUMULATIVE, cumulative},
          {LayerType::kSOFTMAX, softmax},
          {LayerType::kRAGGED_SOFTMAX, ragged_softmax},
          {LayerType::kNORMALIZATION, normalization},
          {LayerType::kTOPK, top_k},
          {LayerType::kNON_ZERO, non_zero},
          {LayerType::kNMS, non_maximum_suppression}};
}

}  // namespace temper::tensorrt
