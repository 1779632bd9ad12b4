#include "import/detection/tensorrt.h"

#include <algorithm>
#include <cmath>

#include "import/detection/regions.h"
#include "import/layers/formulas.h"

namespace temper {
namespace {

Value f32_input(const Layer& layer, int index) { return layer.b.cast(layer.input(index), DType::kF32); }

/// A copy of `x`, whose first axis has size 1, for each image.
Value for_each_image(Value x, const Dim& images) {
  Shape shape = x.shape();
  x.builder().require_equal(x.dim(0), 1, "the tensor to repeat has a batch of {}, but must have {}");
  shape[0] = images;
  return x.builder().broadcast(x, shape);
}

Values normalize(const Layer& layer) {
  const Fields& fields = layer.fields;
  const Value x = layer.input(0, 4);
  const bool across_positions = fields.flag("acrossSpatial", false);
  const bool is_shared = fields.flag("channelShared", false);
  const Value weights = layer.b.cast(floats(layer.b, fields.reals("weights")), x.dtype());
  layer.b.require_equal(weights.dim(0), is_shared ? 1 : x.dim(1), "there are {} weights, but {} are needed");
  layer.b.require_equal(fields.integer("nbWeights", weights.dim(0).value()), weights.dim(0),
                        "nbWeights is {}, but there are {} weights");
  const Value unit = unit_length(x, across_positions, fields.real("eps", 1e-10));
  const Value scale = layer.b.along_axis(weights, 1, 4);
  return {across_positions && !is_shared ? unit / scale : unit * scale};  // TensorRT divides where Caffe multiplies.
}

Values prior_box(const Layer& layer) {
  const Fields& fields = layer.fields;
  const PriorBoxRule rule{.min_sizes = fields.reals("minSize"),
                          .max_sizes = fields.reals("maxSize"),
                          .aspect_ratios = fields.reals("aspectRatios"),
                          .flip = fields.flag("flip", true),
                          .clip = fields.flag("clip", false),
                          .variances = fields.reals("variance", {0.1}),
                          .image = {fields.real("imgW", 0), fields.real("imgH", 0)},
                          .step = {fields.real("stepW", 0), fields.real("stepH", 0)},
                          .offset = fields.real("offset", 0.5)};
  const Value priors = prior_boxes(layer.input(0, 4), layer.input(1, 4), rule);
  return {for_each_image(layer.b.unsqueeze(priors, {3}), layer.input(0).dim(0))};
}

std::vector<BoxSize> grid_anchor_sizes(const Fields& fields, int64_t level, int64_t levels) {
  const double least = fields.real("minSize", 0.2);
  const double most = fields.real("maxSize", 0.95);
  const auto scale = [&](int64_t k) {
    return k == levels ? 1 : least + (most - least) * static_cast<double>(k) / std::max<double>(levels - 1, 1);
  };
  std::vector<BoxSize> sizes;
  const auto add = [&](double side, double ratio) {
    sizes.push_back({side * std::sqrt(ratio), side / std::sqrt(ratio)});
  };
  const Reals ratios = fields.reals("aspectRatios");
  if (ratios.size() < 3)
    fail(Code::kInvalidModel, "at least 3 aspectRatios are needed, but there are {}", ratios.size());
  if (level == 0) {
    for (int i = 0; i < 3; ++i) add(i == 0 ? 0.1 : scale(0), ratios[i]);
  } else {
    for (const double ratio : ratios) add(scale(level), ratio);
    add(std::sqrt(scale(level) * scale(level + 1)), 1);
  }
  return sizes;
}

/// The plugin has no input to take a batch from, so its outputs have a batch of 1: NMS only reads the first image's.
Values grid_anchors(const Layer& layer, int sizes_per_level) {
  Builder& b = layer.b;
  layer.all_inputs();  // Graph editors leave it unused inputs from the nodes that it replaced.
  const Ints shapes = layer.fields.integers("featureMapShapes");
  const int64_t levels = layer.fields.count("numLayers", std::ssize(shapes) / sizes_per_level);
  if (levels != std::ssize(shapes) / sizes_per_level) {
    fail(Code::kInvalidModel, "numLayers is {}, but featureMapShapes is {}", levels, bracketed(shapes));
  }
  Values outputs;
  for (int64_t level = 0; level < levels; ++level) {
    const int64_t rows = shapes[level * sizes_per_level];
    const int64_t columns = shapes[(level + 1) * sizes_per_level - 1];
    const Value step = 1 / x_and_y(b, columns, rows);
    const Value boxes = grid_boxes(b, rows, columns, step, step * 0.5, grid_anchor_sizes(layer.fields, level, levels));
    outputs.push_back(b.unsqueeze(with_variances(boxes, layer.fields.reals("variance", {0.1, 0.1, 0.2, 0.2})), {3}));
  }
  return outputs;
}

Values batch_tile(const Layer& layer) { return {for_each_image(layer.input(1), layer.input(0).dim(0))}; }

Values flatten_concat(const Layer& layer) {
  const int axis = resolve_axis(layer.fields.integer("axis", 1), layer.input(0).rank());
  const bool ignores_batch = layer.fields.flag("ignoreBatch", false);
  Values parts;
  for (int i = 0; i < layer.input_count(); ++i) {
    const Value x = ignores_batch ? checked_slice(layer.input(i), 0, 0, 1) : layer.input(i);
    parts.push_back(merge_axes(x, axis, x.rank()));
  }
  const Value joined = layer.b.concat(parts, axis);
  return {layer.b.reshape(joined, {joined.dim(0), merge_axes(joined, 1, joined.rank()).dim(1), 1, 1})};
}

Values resize(const Layer& layer) {
  Builder& b = layer.b;
  const auto scale = static_cast<float>(layer.fields.real("scale"));
  if (!(scale > 0 && scale < 1e6)) fail(Code::kInvalidModel, "the scale {} is out of range", scale);
  Value x = layer.input(0, 4);
  for (const int axis : {2, 3}) {
    if (scale == std::floor(scale)) {
      x = resize_nearest(x, axis, x.dim(axis) * static_cast<int64_t>(scale), Sampling::kScaled);
    } else {
      const Dim size = b.to_dim(b.cast(b.cast(b.dim(x.dim(axis)), DType::kF32) * scale, DType::kI64));
      x = b.take(x, b.cast(b.cast(b.arange(size), DType::kF32) / scale, DType::kI32), axis);
    }
  }
  return {x};
}

PerClassRule per_class_rule(const Fields& fields, const std::string& score_field, const std::string& iou_field) {
  fields.dismiss({"scoreBits"});  // It lets TensorRT sort half-precision scores by fewer bits.
  return {.background = fields.integer("backgroundLabelId", 0),
          .score_threshold = fields.real(score_field, 0),
          .top_k = fields.count("topK"),
          .iou_threshold = fields.real(iou_field),
          .side_offset = fields.flag("isNormalized", true) ? 0.0 : 1.0,
          .keep_top_k = fields.count("keepTopK")};
}

Values nms(const Layer& layer) {
  Builder& b = layer.b;
  const Fields& fields = layer.fields;
  const Ints order = fields.integers("inputOrder", {0, 2, 1});
  if (const Ints all = {0, 1, 2}; !std::is_permutation(order.begin(), order.end(), all.begin(), all.end())) {
    fail(Code::kInvalidModel, "inputOrder must have 0, 1 and 2 once each, but is {}", bracketed(order));
  }
  fields.dismiss({"scoreConverter"});  // Samples carry it over from TensorFlow, but TensorRT goes by `confSigmoid`.
  const int code = fields.choice("codeType", {"CORNER", "CENTER_SIZE", "CORNER_SIZE", "TF_CENTER"}, 3);
  const auto [boxes, scores] = decode_heads({.offsets = layer.input(static_cast<int>(order[0])),
                                             .scores = layer.input(static_cast<int>(order[1])),
                                             .priors = layer.input(static_cast<int>(order[2])),
                                             .classes = fields.count("numClasses"),
                                             .classes_field = layer.name + ".numClasses",
                                             .share_location = fields.flag("shareLocation", true),
                                             .variances_in_offsets = fields.flag("varianceEncodedInTarget", false),
                                             .priors_per_image = !fields.flag("isBatchAgnostic", true),
                                             .code = static_cast<BoxCode>(code)});
  const PerClassRule rule = per_class_rule(fields, "confidenceThreshold", "nmsThreshold");
  const Value chances = fields.flag("confSigmoid", false) ? b.sigmoid(scores) : scores;
  return nms_outputs(select_per_class(boxes, chances, rule), rule.keep_top_k);
}

Values batched_nms(const Layer& layer) {
  Builder& b = layer.b;
  const Fields& fields = layer.fields;
  const DType dtype = layer.input(0, 4).dtype();
  const Value scores = merge_axes(f32_input(layer, 1), 2, layer.input(1).rank());  // Some have an axis of 1 at the end.
  b.require_equal(fields.count("numClasses"), scores.dim(2), "numClasses is {}, but the scores are for {} classes");
  b.require_equal(layer.input(0).dim(2), fields.flag("shareLocation", true) ? 1 : scores.dim(2),
                  "there are {} sets of boxes, but shareLocation and the classes need {}");
  PerClassRule rule = per_class_rule(fields, "scoreThreshold", "iouThreshold");
  if (!fields.flag("caffeSemantics", true)) rule.side_offset = 0;
  Detections found = select_per_class(f32_input(layer, 0), scores, rule);
  if (fields.flag("clipBoxes", true)) found.boxes = b.clamp(found.boxes, 0, 1);
  const Detections padded = found.padded(rule.keep_top_k, -1);
  return {found.counts(), b.cast(padded.boxes, dtype), b.cast(padded.scores, dtype), b.cast(padded.classes, dtype)};
}

Value efficient_nms_boxes(const Layer& layer) {
  Builder& b = layer.b;
  const Value given = f32_input(layer, 0);
  const Value boxes = given.rank() == 3 ? b.unsqueeze(given, {2}) : b.cast(layer.input(0, 4), DType::kF32);
  const bool has_centres = layer.fields.flag("box_coding", false);
  if (layer.input_count() < 3) return has_centres ? std::apply(corners_of, halves(boxes)) : boxes;
  const Value anchors = b.unsqueeze(b.cast(layer.input(2, 3), DType::kF32), {2});
  return has_centres ? apply_deltas(anchors, boxes) : anchors + boxes;
}

Values efficient_nms(const Layer& layer) {
  constexpr int64_t kCandidates = 5000;  // TensorRT's limit, which affects the results.
  Builder& b = layer.b;
  const Fields& fields = layer.fields;
  const DType dtype = layer.input(0).dtype();
  const JointRule rule{.background = fields.integer("background_class", -1),
                       .score_threshold = fields.real("score_threshold", 0.5),
                       .top_k = kCandidates,
                       .iou_threshold = fields.real("iou_threshold", 0.5),
                       .across_classes = fields.flag("class_agnostic", false),
                       .keep_top_k = fields.count("max_output_boxes", 100)};
  Value scores = merge_axes(f32_input(layer, 1), 2, layer.input(1).rank());
  if (fields.flag("score_activation", false)) scores = b.sigmoid(scores);
  const Detections found = select_jointly(efficient_nms_boxes(layer), scores, rule);
  const Detections padded = found.padded(rule.keep_top_k, 0);
  return {b.unsqueeze(found.counts(), {1}), b.cast(padded.boxes, dtype), b.cast(padded.scores, dtype),
          b.cast(padded.classes, DType::kI32)};
}

/// The third output, the number of regions of each image, is only there for the Caffe files that name it.
Values propose_and_pool(const Layer& layer) {
  Builder& b = layer.b;
  const Fields& fields = layer.fields;
  ProposalRule rule{.keeps_small_boxes = true};
  rule.base_size = rule.feature_stride = fields.real("featureStride", rule.feature_stride);
  rule.anchor_centre = (rule.base_size - 1) / 2;
  rule.ratios = fields.reals("anchorsRatios", rule.ratios);
  rule.scales = fields.reals("anchorsScales", rule.scales);
  rule.min_size = fields.real("minBoxSize", rule.min_size);
  rule.top_k = fields.count("preNmsTop", rule.top_k);
  rule.iou_threshold = fields.real("iouThreshold", rule.iou_threshold);
  rule.keep_top_k = fields.count("nmsMaxOut", rule.keep_top_k);
  for (const auto& [field, list] :
       {std::pair("anchorsRatioCount", &rule.ratios), {"anchorsScaleCount", &rule.scales}}) {
    const int64_t count = fields.integer(field, std::ssize(*list));
    if (count != std::ssize(*list))
      fail(Code::kInvalidModel, "{} is {}, but the list is {}", field, count, bracketed(*list));
  }
  const Detections found = propose_regions(layer.input(0), layer.input(1, 4), layer.input(3), rule);
  const Value boxes = found.padded(rule.keep_top_k, 0).boxes;
  const Value images = merge_axes(b.iota({boxes.dim(0), boxes.dim(1)}, 0), 0, 2);
  const Value pooled = pool_regions(layer.input(2, 4), images, merge_axes(boxes, 0, 2), fields.count("poolingH", 7),
                                    fields.count("poolingW", 7), fields.real("spatialScale", 1 / rule.feature_stride));
  return {b.unsqueeze(boxes, {1}),
          b.reshape(pooled, {boxes.dim(0), boxes.dim(1), pooled.dim(1), pooled.dim(2), pooled.dim(3)}), found.counts()};
}

}  // namespace

Values nms_outputs(Detections found, int64_t places) {
  Builder& b = found.boxes.builder();
  found.boxes = b.clamp(found.boxes, 0, 1);
  return {b.unsqueeze(found.padded(places, -1).rows(), {1}), b.along_axis(found.counts(), 0, 4)};
}

const LayerTable& tensorrt_plugins() {
  static const LayerTable kPlugins = {
      {"BatchTilePlugin_TRT", batch_tile},
      {"BatchedNMSDynamic_TRT", batched_nms},
      {"BatchedNMS_TRT", batched_nms},
      {"EfficientNMS_TRT", efficient_nms},
      {"FlattenConcat_TRT", flatten_concat},
      {"GridAnchorRect_TRT", [](const Layer& layer) { return grid_anchors(layer, 2); }},
      {"GridAnchor_TRT", [](const Layer& layer) { return grid_anchors(layer, 1); }},
      {"LReLU_TRT",
       [](const Layer& layer) { return Values{leaky_relu(layer.input(0), layer.fields.real("negSlope"))}; }},
      {"NMSDynamic_TRT", nms},
      {"NMS_TRT", nms},
      {"Normalize_TRT", normalize},
      {"PriorBox_TRT", prior_box},
      {"RPROI_TRT", propose_and_pool},
      {"ResizeNearest_TRT", resize},
  };
  return kPlugins;
}

}  // namespace temper
