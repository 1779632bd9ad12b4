#include "import/detection/selection.h"

#include <limits>

#include "import/layers/formulas.h"

namespace temper {
namespace {

/// The score given to boxes that are not candidates.
constexpr double kNoScore = -std::numeric_limits<double>::infinity();

Dim limited(const Dim& size, int64_t limit) { return limit < 0 ? size : min(size, limit); }
Value is_scored(Value scores) { return scores.builder().less(kNoScore, scores); }

Value candidate_scores(Value scores, Value passes, int64_t background) {
  Builder& b = scores.builder();
  if (background >= 0) passes = passes & ~b.equal(b.arange(scores.dim(2)), b.dim(background));
  return b.select(passes, scores, kNoScore);
}

/// `index` and `classes` are [images, places].
Value pick_boxes(Value boxes, Value index, Value classes) {
  const Dim per_index = boxes.dim(2);
  return pick_rows(merge_axes(boxes, 1, 3), per_index == 1 ? index : index * boxes.builder().dim(per_index) + classes);
}

void require_boxes_for(Value boxes, Value scores) {
  Builder& b = boxes.builder();
  b.require_equal(boxes.dim(1), scores.dim(1), "there are {} boxes, but scores for {}");
  b.require_equal(boxes.dim(3), 4, "a box has {} coordinates, but needs {}");
  if (boxes.dim(2) != 1)
    b.require_equal(boxes.dim(2), scores.dim(2), "there are boxes for {} classes, but scores for {}");
}

Value per_image_count(Value x, const Dim& count, std::string_view message) {
  const Value flat = merge_axes(x.builder().cast(x, DType::kF32), 1, x.rank());
  x.builder().require_equal(flat.dim(1), count, message);
  return flat;
}

void require_class_count(const SsdHeads& heads, const Dim& priors) {
  const std::optional<int64_t> scores = merge_axes(heads.scores, 1, heads.scores.rank()).dim(1).constant();
  if (!scores || !priors.is_constant() || priors == 0 || *scores % priors.value() != 0) return;
  const int64_t implied = *scores / priors.value();
  if (implied == heads.classes) return;
  const std::string field = heads.classes_field.substr(heads.classes_field.rfind('.') + 1);
  throw Error(Code::kInvalidModel, text("{} is {}, but the tensors imply {} classes: there are {} scores for {} priors",
                                        field, heads.classes, implied, *scores, priors))
      .add_note(text("the count includes the background; correct it with --set {}={}", heads.classes_field, implied));
}

}  // namespace

Detections Detections::padded(const Dim& places, double missing_class) const {
  Builder& b = scores.builder();
  const auto fill = [&](Value x, double filler) {
    std::vector<Dim> after(x.rank());
    after[1] = places - x.dim(1);
    const Value mask = x.rank() == 3 ? b.unsqueeze(is_found, {2}) : is_found;
    return b.pad(b.select(mask, x, filler), std::vector<Dim>(x.rank()), after, filler);
  };
  return {fill(boxes, 0), fill(scores, 0), fill(classes, missing_class), fill(is_found, 0)};
}

Value Detections::counts() const {
  Builder& b = scores.builder();
  return b.sum(b.cast(is_found, DType::kI32), {1}, KeepDims::kNo);
}

Value Detections::rows() const {
  Builder& b = scores.builder();
  // Selecting by column fuses into one pass, where a concatenation would write each part separately.
  const Value column = b.arange(7, 2, 3);
  Value result = b.pad(boxes, {0, 0, 3}, {0, 0, 0}, 0);
  int place = 0;
  for (const Value part : {b.arange(scores.dim(0), 0, 2), classes, scores}) {
    result = b.select(b.equal(column, place++), b.unsqueeze(b.cast(part, DType::kF32), {2}), result);
  }
  return result;
}

Detections select_per_class(Value boxes, Value scores, const PerClassRule& rule) {
  Builder& b = boxes.builder();
  require_boxes_for(boxes, scores);
  const Dim images = scores.dim(0);
  const Dim classes = scores.dim(2);
  const Dim top_k = limited(scores.dim(1), rule.top_k);
  const Value candidates = candidate_scores(scores, b.less(rule.score_threshold, scores), rule.background);
  const Ranking best = largest(b.transpose(candidates, {0, 2, 1}), 2, top_k);
  const Value best_scores = merge_axes(best.values, 1, 3);
  const Value best_classes = merge_axes(b.iota(best.values.shape(), 1), 1, 3);
  const Value best_boxes = pick_boxes(boxes, merge_axes(best.positions, 1, 3), best_classes);

  // Each class of each image is a group of its own, so that all of them run side by side.
  const Suppress suppress{limited(top_k, rule.keep_top_k), rule.side_offset, false, rule.eta};
  const Value labels = b.cast(is_scored(best_scores), DType::kI32) - 1;
  const Value is_kept =
      b.add(suppress, {b.reshape(best_boxes, {images * classes, top_k, 4}),
                       b.reshape(labels, {images * classes, top_k}), b.scalar(rule.iou_threshold, DType::kF32)});
  const Value kept_scores = b.select(b.reshape(is_kept, best_scores.shape()), best_scores, kNoScore);
  const Ranking kept = largest(kept_scores, 1, limited(classes * top_k, rule.keep_top_k));
  return {pick_rows(best_boxes, kept.positions), kept.values, kept.positions / b.dim(top_k), is_scored(kept.values),
          b.take_along(merge_axes(best.positions, 1, 3), kept.positions, 1)};
}

Detections select_jointly(Value boxes, Value scores, const JointRule& rule) {
  Builder& b = boxes.builder();
  require_boxes_for(boxes, scores);
  const Value pairs =
      merge_axes(candidate_scores(scores, b.less_equal(rule.score_threshold, scores), rule.background), 1, 3);
  const Ranking best = largest(pairs, 1, limited(pairs.dim(1), rule.top_k));
  const Value class_count = b.dim(scores.dim(2));
  const Value classes = b.map(ScalarOp::kRem, best.positions, class_count);
  const Value best_boxes = pick_boxes(boxes, best.positions / class_count, classes);
  const auto [first, second] = halves(best_boxes);
  const Value ordered = b.concat({b.min(first, second), b.max(first, second)}, 2);
  const Value labels = rule.across_classes ? b.full(classes.shape(), 0, DType::kI32) : b.cast(classes, DType::kI32);
  return survivors({best_boxes, best.values, classes, is_scored(best.values)}, ordered, labels,
                   {.limit = rule.keep_top_k, .drop_equal = true}, rule.iou_threshold);
}

Detections survivors(const Detections& candidates, Value ordered_boxes, Value labels, const Suppress& op,
                     double iou_threshold) {
  Builder& b = labels.builder();
  const Value is_kept =
      b.add(op, {ordered_boxes, b.select(candidates.is_found, labels, -1), b.scalar(iou_threshold, DType::kF32)});
  // The sort is stable, so it brings those that are kept to the front in their order.
  const Ranking kept = largest(b.cast(is_kept, DType::kI32), 1, min(op.limit, is_kept.dim(1)));
  return {pick_rows(candidates.boxes, kept.positions), b.take_along(candidates.scores, kept.positions, 1),
          b.take_along(candidates.classes, kept.positions, 1), b.less(0, kept.values)};
}

Value found_rows(Value rows, Value is_found, Value order, Value if_none) {
  Builder& b = rows.builder();
  constexpr double kOrdersPerImage = 0x1p32;
  const Value keys = b.select(is_found, b.iota(is_found.shape(), 0) * kOrdersPerImage + order, 0x1p62);
  const Value all = merge_axes(rows, 0, 2);
  Value sorted = b.take(all, smallest(merge_axes(keys, 0, 2), 0, all.dim(0)).positions, 0);
  Value count = b.sum(b.cast(is_found, DType::kI64), {0, 1}, KeepDims::kNo);
  if (if_none) {
    const Value is_empty = b.equal(count, 0);
    sorted = b.select(is_empty, b.pad(if_none, {0, 0}, {all.dim(0) - if_none.dim(0), 0}, 0), sorted);
    count = b.select(is_empty, b.dim(if_none.dim(0)), count);
  }
  return checked_slice(sorted, 0, 0, b.to_dim(count, {0, all.dim(0).bounds().max}));
}

std::pair<Value, Value> decode_heads(const SsdHeads& heads) {
  Builder& b = heads.priors.builder();
  const Dim images = heads.priors_per_image ? heads.priors.dim(0) : 1;
  const Value planes =
      merge_axes(checked_slice(b.cast(heads.priors, DType::kF32), 0, 0, images), 1, heads.priors.rank());
  const bool has_variances = !heads.variances_in_offsets || heads.code == BoxCode::kTensorFlowCenter;
  // Where the priors are Faster R-CNN's proposals, they come without a plane of variances.
  const int64_t plane_count = !has_variances && heads.priors.rank() > 2 && heads.priors.dim(1) == 1 ? 1 : 2;
  const Dim count = floor_div(planes.dim(1), 4 * plane_count);
  b.require_equal(planes.dim(1), 4 * plane_count * count, "the priors have {} values, but whole boxes would have {}");
  require_class_count(heads, count);
  const Dim sets = heads.share_location ? 1 : heads.classes;
  const Value offsets =
      per_image_count(heads.offsets, count * sets * 4, "there are {} box offsets for an image, but the priors need {}");
  const Value scores = per_image_count(heads.scores, count * heads.classes,
                                       "there are {} scores for an image, but the priors and the classes need {}");
  Values priors = split_evenly(b.reshape(planes, {images, plane_count, count, 1, 4}), 1, plane_count);
  for (Value& plane : priors) plane = b.squeeze(plane, {1});
  if (heads.has_inclusive_corners && heads.code == BoxCode::kCenterSize)
    priors[0] = priors[0] + floats(b, {0, 0, 1, 1});
  return {decode_boxes(b.reshape(offsets, {offsets.dim(0), count, sets, 4}), priors[0],
                       has_variances ? priors[1] : Value(), heads.code),
          b.reshape(scores, {offsets.dim(0), count, heads.classes})};
}

}  // namespace temper
