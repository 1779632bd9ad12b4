// Proposals and detections of the two Mask R-CNNs that TensorRT has plugins for: Matterport's, whose boxes are
// fractions of the image, and the TAO Toolkit's, whose boxes are in pixels. Both put y before x.
#include <cmath>
#include <limits>

#include "import/built_in_plugins.h"
#include "import/detection/selection.h"
#include "import/layers/formulas.h"

namespace temper {
namespace {

constexpr double kAbsent = -std::numeric_limits<double>::infinity();
/// Whatever the threshold, a result needs a score above this.
constexpr double kLeastScore = 0.01;
/// Their pyramids have five levels, with strides from 4 up, and anchors of eight strides.
constexpr int kLevels = 5;
constexpr double kStridesPerAnchor = 8;

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  /// As a box.
  Value last_pixel(Builder& b) const {
    const auto [y, x] = std::pair(static_cast<double>(height - 1), static_cast<double>(width - 1));
    return floats(b, {y, x, y, x});
  }
};

ImageSize read_image_size(const Fields& fields, const ImageSize& usual) {
  const Ints size = fields.integers("image_size", {3, usual.height, usual.width});
  if (size.size() != 3 || size[1] < 2 || size[2] < 2)
    fail(Code::kInvalidModel, "image_size is {}, but needs channels, a height and a width", bracketed(size));
  return {size[1], size[2]};
}

constexpr ImageSize kMatterportImage{1024, 1024};
constexpr ImageSize kTaoImage{832, 1344};

/// An input as f32 [images, rows, width]. The plugins take further axes of size 1.
Value rows_of(const Layer& layer, int index, const Dim& rows, const Dim& width, std::string_view what) {
  Builder& b = layer.b;
  const Value x = b.cast(layer.input(index), DType::kF32);
  if (x.rank() < 3) fail(Code::kInvalidModel, "the {} are {}, but need three axes or more", what, x.type());
  const Value table = merge_axes(x, 2, x.rank());
  b.require_equal(table.dim(1), rows, text("there are {} for {{}} boxes, but there are {{}}", what));
  b.require_equal(table.dim(2), width, text("a box has {{}} {}, but needs {{}}", what));
  return table;
}

/// In pixels, around each point `origin + k * stride` of the image.
Value level_anchors(Builder& b, const ImageSize& image, int64_t stride, int64_t origin, std::vector<BoxSize> sizes) {
  const auto step = static_cast<double>(stride);
  for (BoxSize& size : sizes) size = {size.width * step * kStridesPerAnchor, size.height * step * kStridesPerAnchor};
  const auto points = [&](int64_t side) { return (side - origin + stride - 1) / stride; };
  const Value boxes = grid_boxes(b, points(image.height), points(image.width), floats(b, {step, step}),
                                 static_cast<double>(origin), sizes);
  return b.unsqueeze(b.take(boxes, b.ints({1, 0, 3, 2}), 1), {0});
}

Value refine_fractions(Value boxes, Value deltas) {
  Builder& b = boxes.builder();
  return b.clamp(apply_deltas(centre_and_size(boxes), deltas * floats(b, {0.1, 0.1, 0.2, 0.2})), 0, 1);
}

/// Both corners are inside a box, and it grows by at most 1000 / 16.
Value refine_pixels(Value boxes, Value deltas, const ImageSize& image) {
  Builder& b = boxes.builder();
  const Value beyond = floats(b, {0, 0, 1, 1});
  const Value is_growth = b.less(1, b.arange(4));
  const Value bounded = b.select(is_growth, b.min(deltas, std::log(1000.0 / 16)), deltas);
  return b.max(b.min(apply_deltas(centre_and_size(boxes + beyond), bounded) - beyond, image.last_pixel(b)), 0);
}

/// Suppresses among the best `top_k` of `all` that are found, class by class, and keeps the best `keep_topk`.
Detections suppress_best(const Detections& all, const Dim& top_k, const Fields& fields) {
  Builder& b = all.scores.builder();
  const Ranking best = largest(b.select(all.is_found, all.scores, kAbsent), 1, min(all.scores.dim(1), top_k));
  const Value boxes = pick_rows(all.boxes, best.positions);
  const Value classes = b.cast(b.take_along(all.classes, best.positions, 1), DType::kI32);
  return survivors({boxes, best.values, classes, b.less(kAbsent, best.values)}, boxes, classes,
                   {.limit = fields.count("keep_topk")}, fields.real("iou_threshold"));
}

Detections propose(Value boxes, Value scores, Value is_candidate, const Fields& fields) {
  const Value one_class = boxes.builder().full(scores.shape(), 0, DType::kI32);
  return suppress_best({boxes, scores, one_class, is_candidate}, fields.count("prenms_topk"), fields);
}

Values matterport_proposals(const Layer& layer) {
  Builder& b = layer.b;
  const ImageSize image = read_image_size(layer.fields, kMatterportImage);
  const double root = std::sqrt(2.0);
  Values levels;
  for (int level = 0; level < kLevels; ++level)
    levels.push_back(level_anchors(b, image, int64_t{4} << level, 0, {{1 / root, root}, {1, 1}, {root, 1 / root}}));
  const Value anchors = (b.concat(levels, 1) - floats(b, {0, 0, 1, 1})) / image.last_pixel(b);

  const Value scores = b.squeeze(b.slice(rows_of(layer, 0, anchors.dim(1), 2, "scores"), 2, 1, 1), {2});
  const Value boxes = refine_fractions(anchors, rows_of(layer, 1, anchors.dim(1), 4, "offsets"));
  const Detections found = propose(boxes, scores, b.less(kLeastScore, scores), layer.fields);
  return {b.cast(found.padded(layer.fields.count("keep_topk"), -1).boxes, layer.input(1).dtype())};
}

/// The inputs are offsets and scores for each level. The levels are suppressed apart, and then ranked together.
Values tao_proposals(const Layer& layer) {
  Builder& b = layer.b;
  const ImageSize image = read_image_size(layer.fields, kTaoImage);
  const int64_t places = layer.fields.count("keep_topk");
  Values all_boxes;
  Values all_scores;
  for (int level = 0; level < kLevels; ++level) {
    const int64_t stride = int64_t{4} << level;
    const Value anchors = level_anchors(b, image, stride, stride / 2, {{1, 1}, {1.4, 0.7}, {0.7, 1.4}});
    const Value boxes = refine_pixels(anchors, rows_of(layer, 2 * level, anchors.dim(1), 4, "offsets"), image);
    const Value scores = b.squeeze(rows_of(layer, 2 * level + 1, anchors.dim(1), 1, "scores"), {2});
    const Value is_candidate = b.less_equal(layer.fields.real("fg_threshold"), scores);
    const Detections found = propose(boxes, scores, is_candidate, layer.fields).padded(places, -1);
    all_boxes.push_back(found.boxes);
    all_scores.push_back(b.select(found.is_found, found.scores, kAbsent));
  }
  const Ranking best = largest(b.concat(all_scores, 1), 1, places);
  return {b.cast(pick_rows(b.concat(all_boxes, 1), best.positions), layer.input(0).dtype())};
}

/// Rows of a box, a class and a score. A region has only its best class from `first_class` on; class 0 is no object.
Values detections_of_regions(const Layer& layer, int64_t first_class,
                             const std::function<Value(Value, Value)>& refine) {
  Builder& b = layer.b;
  const int64_t class_count = layer.fields.count("num_classes");
  if (class_count < 2) fail(Code::kInvalidModel, "num_classes is 1, but the count includes the background");
  const Dim count = layer.input(2, 3).dim(1);
  const Value offsets = rows_of(layer, 0, count, 4 * class_count, "offsets");
  const Value all_scores = rows_of(layer, 1, count, class_count, "scores");
  const Ranking best = largest(b.slice(all_scores, 2, first_class, class_count - first_class), 2, 1);
  const Value own_class = best.positions + b.dim(first_class);
  const Value boxes =
      refine(rows_of(layer, 2, count, 4, "coordinates"), b.take_along(offsets, own_class * 4 + b.arange(4), 2));

  const Value scores = b.squeeze(best.values, {2});
  const Value classes = b.squeeze(own_class, {2});
  const Value is_candidate =
      b.less(0, classes) & b.less(kLeastScore, scores) & b.less_equal(layer.fields.real("score_threshold"), scores);
  const Detections found = suppress_best({boxes, scores, classes, is_candidate}, count, layer.fields)
                               .padded(layer.fields.count("keep_topk"), -1);
  const auto column = [&](Value x) { return b.unsqueeze(b.cast(x, DType::kF32), {2}); };
  return {b.cast(b.concat({found.boxes, column(found.classes), column(found.scores)}, 2), layer.input(0).dtype())};
}

Values tao_detections(const Layer& layer) {
  const ImageSize image = read_image_size(layer.fields, kTaoImage);
  return detections_of_regions(layer, 1, [&](Value regions, Value deltas) {
    return refine_pixels(regions, deltas / floats(layer.b, {10, 10, 5, 5}), image);
  });
}

}  // namespace

LayerTable mask_rcnn_plugins() {
  return {
      {"DetectionLayer_TRT", [](const Layer& layer) { return detections_of_regions(layer, 0, refine_fractions); }},
      {"GenerateDetection_TRT", tao_detections},
      {"MultilevelProposeROI_TRT", tao_proposals},
      {"ProposalLayer_TRT", matterport_proposals},
  };
}

}  // namespace temper
