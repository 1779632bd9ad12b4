#include "import/detection/yolo.h"

#include "import/layers/formulas.h"
#include "support/log.h"

namespace temper {
namespace {

void check_options(const Detection& options) {
  for (const auto& [name, value] : {std::pair("score", options.score_threshold), {"IoU", options.iou_threshold}})
    if (!(value >= 0 && value <= 1))
      fail(Code::kInvalidArgument, "the {} threshold is {}, but must be from 0 to 1", name, value);
  for (const auto& [name, most] :
       {std::pair("candidates", options.max_candidates), {"detections", options.max_detections}})
    if (most < 1) fail(Code::kInvalidArgument, "the most {} is {}, but must be 1 or more", name, most);
  if (options.classes < 0) fail(Code::kInvalidArgument, "there cannot be {} classes", options.classes);
}

struct Head {
  Value boxes;       ///< [images, n, 4], a centre and a size
  Value objectness;  ///< [images, n], or null
  Value scores;      ///< [images, n, classes]
};

Head split_head(Value head, const Detection& options) {
  Builder& b = head.builder();
  const bool is_v5 = options.head == DetectionHead::kYoloV5;
  const std::string_view form = is_v5 ? "a YOLOv5 head is [n, boxes, 5 + classes]"  //
                                      : "a YOLOv8 head is [n, 4 + classes, boxes]";
  const int axis = is_v5 ? 2 : 1;
  const int first_class = is_v5 ? 5 : 4;
  if (head.rank() != 3 || !is_float(head.dtype()) ||
      provably(less(head.dim(axis), int64_t{first_class} + std::max(options.classes, 1))))
    fail(Code::kInvalidArgument, "it is {}, but {} of floats{}", head.type(), form,
         options.classes > 0 ? text(", with {} classes", options.classes) : "");
  const Dim classes = options.classes > 0 ? options.classes : head.dim(axis) - first_class;
  if (provably(less(head.dim(3 - axis), classes)))
    log(LogLevel::kWarning, "the head is {}, which has more classes than boxes if {}", head.type(), form);

  // Slices come before the transpose, so that they undo the concatenation that the model ends with.
  const auto part = [&](int first, const Dim& count) {
    return b.cast(b.move_axis(checked_slice(head, axis, first, count), axis, 2), DType::kF32);
  };
  return {part(0, 4), is_v5 ? b.squeeze(part(4, 1), {2}) : Value(), part(first_class, classes)};
}

/// The first of the highest scores on the last of three axes, as i32.
Value best_class(Value scores) {
  Builder& b = scores.builder();
  const Value numbers = b.cast(b.arange(scores.dim(2), 2, 3), DType::kI32);
  const Value last = b.cast(b.dim(scores.dim(2) - 1), DType::kI32);
  const Value is_lower = b.less(scores, b.reduce(Combine::kMax, scores, {2}));
  return b.reduce(Combine::kMin, b.select(is_lower, last, numbers), {2}, KeepDims::kNo);
}

}  // namespace

Detections select_from_head(Value head, const Detection& options) {
  Builder& b = head.builder();
  check_options(options);
  const auto [boxes, objectness, scores] = split_head(head, options);

  const Value highest = b.reduce(Combine::kMax, scores, {2}, KeepDims::kNo);
  const Value score = objectness ? highest * objectness : highest;
  // A NaN would be sorted first.
  const Value ranked = b.select(b.less(options.score_threshold, score), score, 0);
  const Ranking best = largest(ranked, 1, min(ranked.dim(1), options.max_candidates));
  const auto [centre, size] = halves(pick_rows(boxes, best.positions));
  const Detections candidates{corners_of(centre, size), best.values, best_class(pick_rows(scores, best.positions)),
                              b.less(0, best.values)};
  const Value labels = options.across_classes ? b.full(best.values.shape(), 0, DType::kI32) : candidates.classes;
  return survivors(candidates, candidates.boxes, labels, {.limit = options.max_detections}, options.iou_threshold);
}

}  // namespace temper
