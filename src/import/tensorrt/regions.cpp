// Plugins of two-stage detectors: anchors, suppression, and features for each region.
#include <cmath>

#include "import/built_in_plugins.h"
#include "import/detection/selection.h"
#include "import/layers/formulas.h"
#include "import/onnx/operators/roi_align.h"
#include "import/tensorflow/operators.h"

namespace temper {
namespace {

using onnx::RoiAlignRule;
using Pooling = RoiAlignRule::Pooling;

std::array<int64_t, 2> output_bins(const Fields& fields, int64_t usual) {
  return {fields.count("output_height", usual), fields.count("output_width", usual)};
}

Values roi_align_plugin(const Layer& layer) {
  const Fields& fields = layer.fields;
  const RoiAlignRule rule{
      .bins = output_bins(fields, 1),
      .spatial_scale = fields.real("spatial_scale", 1),
      .is_shifted = fields.choice("coordinate_transformation_mode", {"output_half_pixel", "half_pixel"}, 1) == 1,
      .sampling_ratio = fields.integer("sampling_ratio", 0),
      .pooling = fields.choice("mode", {"max", "avg"}, 1) == 1 ? Pooling::kAverage : Pooling::kLargestTerm};
  return {onnx::align_regions(layer.b, layer.input(0, 4), layer.input(1, 2), layer.input(2, 1), rule)};
}

/// MMCV's regions have their image's number in front.
std::pair<Value, Value> images_and_boxes(Value rows) {
  const Values columns = split(rows.builder().at_least_f32(rows), 1, {1, 4});
  return {onnx::as_i64(onnx::flatten(columns[0])), columns[1]};
}

Pooling mmcv_pooling(const Fields& fields, const std::string& name, int usual) {
  return fields.choice(name, {"max", "avg"}, usual) == 1 ? Pooling::kAverage : Pooling::kLargestSample;
}

Values mmcv_roi_align(const Layer& layer) {
  const Fields& fields = layer.fields;
  const auto [image, boxes] = images_and_boxes(layer.input(1, 2));
  const RoiAlignRule rule{output_bins(fields, 7), fields.real("spatial_scale", 1), fields.flag("aligned", true),
                          fields.integer("sampling_ratio", 0), mmcv_pooling(fields, "mode", 1)};
  return {onnx::align_regions(layer.b, layer.input(0, 4), boxes, image, rule)};
}

Value area_of(Value sides) { return sides.builder().reduce(Combine::kProduct, sides, {1}); }

/// Each region's features from its own level of a pyramid, whose levels are the inputs after the first. `level` is
/// [regions, 1]. At the other levels a region shrinks to a point, so that it takes the fewest samples.
Value from_own_level(const Layer& layer, Value level, Value boxes, const std::function<Value(int, Value)>& pool) {
  Builder& b = layer.b;
  Value result;
  for (int index = 0; index < layer.input_count() - 1; ++index) {
    const Value is_own = b.equal(level, index);
    const Value pooled = pool(index, b.select(is_own, boxes, 0));
    result = result ? b.select(b.unsqueeze(is_own, {2, 3}), pooled, result) : pooled;
  }
  if (!result) fail(Code::kInvalidModel, "there are no feature maps");
  return result;
}

Values mmcv_pyramid_align(const Layer& layer) {
  Builder& b = layer.b;
  const Fields& fields = layer.fields;
  const Reals strides = fields.reals("featmap_strides");
  if (count_of(strides) != layer.input_count() - 1)
    fail(Code::kInvalidModel, "there are {} featmap_strides, but {} feature maps", strides.size(),
         layer.input_count() - 1);
  const auto [image, given] = images_and_boxes(layer.input(0, 2));
  const auto [low, high] = halves(given);
  const Value relative = b.sqrt(b.max(area_of(high - low), 0)) / fields.real("finest_scale", 56) + 1e-6;
  Value level = b.full(relative.shape(), 0, DType::kI32);
  for (int index = 1; index < count_of(strides); ++index)
    level = level + b.cast(b.less_equal(std::exp2(index), relative), DType::kI32);

  const double growth = fields.real("roi_scale_factor", -1);
  const Value boxes = growth > 0 ? corners_of((low + high) / 2, (high - low + 1) * growth - 1) : given;
  RoiAlignRule rule{output_bins(fields, 7), 1, fields.flag("aligned", false), fields.integer("sampling_ratio", 2),
                    mmcv_pooling(fields, "pool_mode", 0)};
  return {from_own_level(layer, level, boxes, [&, image = image](int index, Value own) {
    rule.spatial_scale = 1 / strides[index];
    return onnx::align_regions(layer.b, layer.input(index + 1, 4), own, image, rule);
  })};
}

/// TensorRT's pyramid of four levels. `legacy` stands for the fields of its first release.
class PyramidAlign {
 public:
  explicit PyramidAlign(const Layer& layer)
      : layer_(layer),
        is_legacy_(layer.fields.flag("legacy", false)),
        bins_(layer.fields.count("pooled_size", 7)),
        ratio_(setting("sampling_ratio", 0, 1)),
        transform_(setting("roi_coords_transform", 2, kCorners)) {
    if (transform_ < kCorners || transform_ > kHalfPixel || (transform_ == kCorners && (ratio_ < 1 || bins_ < 2)))
      fail(Code::kUnsupported, "roi_coords_transform is {}, with sampling_ratio {} and pooled_size {}", transform_,
           ratio_, bins_);
  }

  Value build() const {
    Builder& b = layer_.b;
    const Ints size = layer_.fields.integers("image_size", {1024, 1024});
    if (size.size() < 2) fail(Code::kInvalidModel, "image_size is {}, but needs a height and a width", bracketed(size));
    const int64_t height = size[size.size() - 2];
    const Value extent = x_and_y(b, size.back(), height);

    const Value regions = layer_.input(0, 3);
    Value given = merge_axes(b.cast(regions, DType::kF32), 0, 2);
    if (setting("roi_coords_swap", 0, 1) != 0) given = b.take(given, b.ints({1, 0, 3, 2}), 1);
    const auto [first, second] = halves(given);
    const bool is_in_pixels = setting("roi_coords_absolute", 1, 0) != 0;
    const auto unit = [&](Value corner) { return b.clamp(is_in_pixels ? corner / extent : corner, 0, 1); };
    const Value low = unit(b.min(first, second));
    const Value high = unit(b.max(first, second));

    // A region of the side `fpn_scale` is on the border between the second level and the third.
    const Value area = area_of((high - low) * extent + static_cast<double>(setting("roi_coords_plusone", 0, 0) != 0));
    const auto side = static_cast<double>(setting("fpn_scale", 224, 158));
    Value level = b.full(area.shape(), 0, DType::kI32);
    for (int index = 1; index < layer_.input_count() - 1; ++index)
      level = level + b.cast(b.less(side * side * std::pow(4, index - 2), area), DType::kI32);
    const Value image = merge_axes(b.iota({regions.dim(0), regions.dim(1)}, 0), 0, 2);
    const Value pooled = from_own_level(layer_, level, b.concat({low, high}, 1), [&](int index, Value own) {
      return pool(layer_.input(index + 1, 4), own, image);
    });
    return b.reshape(pooled, {regions.dim(0), regions.dim(1), pooled.dim(1), bins_, bins_});
  }

 private:
  enum Transform : std::int8_t { kCorners = -1, kAsymmetric, kOutputHalfPixel, kHalfPixel };

  int64_t setting(const std::string& name, int64_t usual, int64_t legacy) const {
    const int64_t given = layer_.fields.integer(name, usual);
    return is_legacy_ ? legacy : given;
  }

  /// Every transform is the half-pixel one, of a box that is moved or stretched.
  Value pool(Value features, Value unit_boxes, Value image) const {
    constexpr double kLeastSide = 1e-4;  // An empty box still has a sample.
    Builder& b = layer_.b;
    const auto bins = static_cast<double>(bins_);
    const Value size = x_and_y(b, features.dim(3), features.dim(2)) - (transform_ == kCorners ? 1 : 0);
    const auto [low, high] = halves(unit_boxes);
    const Value side = b.max((high - low) * size * (transform_ == kCorners ? bins / (bins - 1) : 1), kLeastSide);
    Value start = low * size + (transform_ == kHalfPixel ? 0 : 0.5);
    if (transform_ <= kAsymmetric) {
      const Operand samples = ratio_ > 0 ? Operand(static_cast<double>(ratio_)) : Operand(b.ceil(side / bins));
      start = start - side / bins / samples / 2;
    }
    return onnx::align_regions(b, features, b.concat({start, start + side}, 1), image,
                               {.bins = {bins_, bins_}, .sampling_ratio = ratio_});
  }

  const Layer& layer_;
  bool is_legacy_;
  int64_t bins_;
  int64_t ratio_;
  int64_t transform_;
};

/// The TAO Toolkit's pyramid, whose strides start at 4. Regions are in pixels, with y first, and a bin has one sample.
/// A region that is empty or leaves the image gives zeros.
Values multilevel_crop(const Layer& layer) {
  constexpr double kLargestSideOfFirstLevel = 112;
  Builder& b = layer.b;
  const int64_t bins = layer.fields.count("pooled_size");
  const Ints size = layer.fields.integers("image_size", {3, 832, 1344});
  if (size.size() != 3) fail(Code::kInvalidModel, "image_size is {}, but needs three sizes", bracketed(size));
  const Value regions = layer.input(0, 3);
  const Value boxes = b.take(merge_axes(b.cast(regions, DType::kF32), 0, 2), b.ints({1, 0, 3, 2}), 1);
  const auto [low, high] = halves(boxes);
  const Value fits = b.less_equal(0, low) & b.less(low, high) & b.less_equal(high, x_and_y(b, size[2], size[1]));
  const Value is_valid = b.less(0, area_of(b.cast(fits, DType::kF32)));
  Value level = b.full(is_valid.shape(), 0, DType::kI32);
  for (int index = 0; index < layer.input_count() - 2; ++index) {
    const double side = std::ldexp(kLargestSideOfFirstLevel, index);
    level = level + b.cast(b.less(side * side, area_of(high - low)), DType::kI32);
  }
  const Value image = merge_axes(b.iota({regions.dim(0), regions.dim(1)}, 0), 0, 2);
  const Value pooled = from_own_level(layer, level, b.select(is_valid, boxes, 0), [&](int index, Value own) {
    return onnx::align_regions(b, layer.input(index + 1, 4), own / std::ldexp(4, index) + 0.5, image,
                               {.bins = {bins, bins}, .sampling_ratio = 1});
  });
  return {b.reshape(b.select(b.unsqueeze(is_valid, {2, 3}), pooled, 0),
                    {regions.dim(0), regions.dim(1), pooled.dim(1), bins, bins})};
}

/// TensorFlow's operator, with channels first and the same number of boxes for each image.
Values crop_and_resize_plugin(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0, 4);
  const Value boxes = b.cast(layer.input(1), DType::kF32);
  onnx::require_rank(boxes, 3, 4, "the boxes");
  b.require_equal(boxes.dim(0), x.dim(0), "there are boxes for {} images, but {} images");
  const Ints size = {layer.fields.count("crop_height"), layer.fields.count("crop_width")};
  const Value image = merge_axes(b.iota({boxes.dim(0), boxes.dim(1)}, 0), 0, 2);
  const Values operands = {b.to_channels_last(x), b.reshape(boxes, {image.dim(0), 4}), image, b.ints(size)};
  const Value crops = tensorflow::find_operator("CropAndResize")({b, layer.name, operands, Fields()}).front();
  return {
      b.reshape(b.to_channels_first(b.cast(crops, x.dtype())), {x.dim(0), boxes.dim(1), x.dim(1), size[0], size[1]})};
}

/// Rows of a box and its score, their classes, and which boxes they were.
Values mmdeploy_nms(const Layer& layer) {
  Builder& b = layer.b;
  const Fields& fields = layer.fields;
  const Value boxes = layer.input(0, 4);
  const Value scores = b.cast(layer.input(1, 3), DType::kF32);
  b.require_equal(fields.count("num_classes"), scores.dim(2), "num_classes is {}, but the scores are for {} classes");
  fields.dismiss({"is_normalized", "return_index"});  // Unlike TensorRT's, its boxes in pixels are no wider for it.
  const int64_t top_k = fields.integer("topk", -1);
  const PerClassRule rule{.background = fields.integer("background_label_id", 0),
                          .score_threshold = fields.real("score_threshold", 0),
                          .top_k = top_k > 0 ? top_k : -1,
                          .iou_threshold = fields.real("iou_threshold"),
                          .keep_top_k = fields.count("keep_topk")};
  Detections found = select_per_class(b.cast(boxes, DType::kF32), scores, rule);
  if (fields.flag("clip_boxes", true)) found.boxes = b.clamp(found.boxes, 0, 1);
  const Detections padded = found.padded(rule.keep_top_k, -1);
  Detections sources = found;
  sources.classes = boxes.dim(2) == 1 ? found.rows_of_boxes : found.classes * b.dim(boxes.dim(1)) + found.rows_of_boxes;
  return {b.cast(b.concat({padded.boxes, b.unsqueeze(padded.scores, {2})}, 2), boxes.dtype()),
          b.cast(padded.classes, DType::kI32), b.cast(sources.padded(rule.keep_top_k, -1).classes, DType::kI32)};
}

/// Only the lengths of the second and third inputs count: they are the grid's height and width.
Values grid_priors(const Layer& layer) {
  Builder& b = layer.b;
  const Value anchors = layer.input(0, 2);
  const auto shift = [&](int axis, const char* stride) {
    return b.arange(layer.input(axis + 1, 1).dim(0), axis, 4) * b.dim(layer.fields.count(stride, 1));
  };
  const Value is_x = b.equal(b.map(ScalarOp::kRem, b.arange(4, 3, 4), 2), 0);
  const Value shifts = b.cast(b.select(is_x, shift(1, "stride_w"), shift(0, "stride_h")), anchors.dtype());
  return {merge_axes(shifts + anchors, 0, 3)};
}

}  // namespace

LayerTable region_plugins() {
  return {
      {"CropAndResize", crop_and_resize_plugin},
      {"CropAndResizeDynamic", crop_and_resize_plugin},
      {"GridPriorsTRT", grid_priors},
      {"MMCVMultiLevelRoiAlign", mmcv_pyramid_align},
      {"MMCVRoiAlign", mmcv_roi_align},
      {"MultilevelCropAndResize_TRT", multilevel_crop},
      {"PyramidROIAlign_TRT", [](const Layer& layer) { return Values{PyramidAlign(layer).build()}; }},
      {"ROIAlign_TRT", roi_align_plugin},
      {"TRTBatchedNMS", mmdeploy_nms},
  };
}

}  // namespace temper
