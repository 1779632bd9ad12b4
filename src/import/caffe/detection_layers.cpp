// The layers of the SSD and Faster R-CNN forks.
#include <limits>

#include "import/caffe/layers.h"
#include "import/detection/regions.h"
#include "import/detection/tensorrt.h"

namespace temper::caffe {
namespace {

Values normalize(const CaffeLayer& layer) {
  const Value x = layer.input(0);
  const Value scale = layer.blob(0, {layer.fields.flag("channel_shared", true) ? 1 : x.dim(1)}, BlobRole::kFactor);
  const Value unit = unit_length(x, layer.fields.flag("across_spatial", true), layer.fields.real("eps", 1e-10));
  return {unit * layer.b.along_axis(scale, layer.axis("axis", 1), x.rank())};
}

Values prior_box(const CaffeLayer& layer) {
  const Fields& fields = layer.fields;
  const double image = fields.real("img_size", 0);
  const double step = fields.real("step", 0);
  return {prior_boxes(layer.input(0, 4), layer.input(1, 4),
                      {.min_sizes = fields.reals("min_size"),
                       .max_sizes = fields.reals("max_size"),
                       .aspect_ratios = fields.reals("aspect_ratio"),
                       .flip = fields.flag("flip", true),
                       .clip = fields.flag("clip", false),
                       .variances = fields.reals("variance", {0.1}),
                       .image = {fields.real("img_w", image), fields.real("img_h", image)},
                       .step = {fields.real("step_w", step), fields.real("step_h", step)},
                       .offset = fields.real("offset", 0.5)})};
}

Values detection_output(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Fields& fields = layer.fields;
  const int code = fields.choice("code_type", {"", "CORNER", "CENTER_SIZE", "CORNER_SIZE"}, 1) - 1;
  const bool is_in_pixels = !fields.flag("normalized_bbox", true);  // OpenCV's field.
  const auto [boxes, scores] = decode_heads({.offsets = layer.input(0),
                                             .scores = layer.input(1),
                                             .priors = layer.input(2),
                                             .classes = fields.count("num_classes"),
                                             .classes_field = layer.name + ".num_classes",
                                             .share_location = fields.flag("share_location", true),
                                             .variances_in_offsets = fields.flag("variance_encoded_in_target", false),
                                             .has_inclusive_corners = is_in_pixels,
                                             .code = static_cast<BoxCode>(code)});
  Value clipped = boxes;
  if (fields.flag("clip", false)) {  // OpenCV's too. A fourth bottom is the image.
    const Value last =
        is_in_pixels ? x_and_y(b, layer.input(3, 4).dim(3), layer.input(3, 4).dim(2)) - 1 : floats(b, {1, 1});
    clipped = b.clamp(boxes, 0, b.concat({last, last}, 0));
  }
  const Detections found =
      select_per_class(clipped, scores,
                       {.background = fields.integer("background_label_id", 0),
                        .score_threshold = fields.real("confidence_threshold", std::numeric_limits<float>::lowest()),
                        .top_k = fields.integer("top_k", -1),
                        .iou_threshold = fields.real("nms_threshold", 0.3),
                        .eta = fields.real("eta", 1),
                        .side_offset = is_in_pixels ? 1.0 : 0.0,
                        .keep_top_k = fields.integer("keep_top_k", -1)});
  // Only files that were written for TensorRT have a second top, for the count. They expect its padded rows.
  if (layer.output_count > 1) return nms_outputs(found, fields.count("keep_top_k"));
  const Value nothing = b.pad(b.cast(b.arange(boxes.dim(0), 0, 2), DType::kF32), {0, 0}, {0, 6}, -1);
  return {b.with_rank(found_rows(found.rows(), found.is_found, found.classes, nothing), 4)};
}

Values roi_pooling(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Values parts = split(reshape_inferring(layer.input(1), {-1, 5}), 1, {1, 4});
  return {pool_regions(layer.input(0, 4), b.cast(b.squeeze(parts[0], {1}), DType::kI32), parts[1],
                       layer.fields.count("pooled_h"), layer.fields.count("pooled_w"),
                       layer.fields.real("spatial_scale", 1))};
}

/// The numbers after `key` in a small YAML mapping, up to the next key.
Reals numbers_after(std::string_view yaml, std::string_view key, Reals fallback) {
  const size_t start = yaml.find(key);
  if (start == std::string_view::npos) return fallback;
  Reals numbers;
  for (std::string_view rest = yaml.substr(start + key.size()); !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find_first_of(" \t\n,:'\"[](){}"));
    const std::optional<double> number = parse_real(word);
    if (number) numbers.push_back(*number);
    if (!number && !word.empty() && word != "-" && !word.starts_with("!!")) break;
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
  if (numbers.empty()) fail(Code::kInvalidModel, "param_str gives {} no number: {}", key, quote(yaml));
  return numbers;
}

/// Reads the Python layer's `param_str`, and the fields of OpenCV's spelling, which are also how to correct the former.
Values proposal(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Fields& fields = layer.fields;
  const std::string yaml = fields.word("param_str", "");
  ProposalRule rule;
  rule.feature_stride = fields.real("feat_stride", numbers_after(yaml, "feat_stride", {rule.feature_stride})[0]);
  rule.base_size = fields.real("base_size", rule.base_size);
  rule.anchor_centre = rule.base_size / 2;
  rule.ratios = fields.reals("ratio", numbers_after(yaml, "ratios", rule.ratios));
  rule.scales = fields.reals("scale", numbers_after(yaml, "scales", rule.scales));
  rule.min_size = fields.real("min_size", rule.min_size);
  rule.top_k = fields.count("pre_nms_topn", rule.top_k);
  rule.iou_threshold = fields.real("nms_thresh", rule.iou_threshold);
  rule.keep_top_k = fields.count("post_nms_topn", rule.keep_top_k);
  const Detections found = propose_regions(layer.input(0), layer.input(1, 4), layer.input(2), rule);
  const Values columns = split(found_rows(found.rows(), found.is_found, found.classes), 1, {1, 1, 1, 4});
  return {b.concat({columns[0], columns[3]}, 1), columns[2]};
}

/// The layers that follow take each region for an image of its own.
Values fused_proposal(const Layer& layer) {
  Values outputs = find_in(tensorrt_plugins(), "RPROI_TRT")(layer);
  outputs[1] = merge_axes(outputs[1], 0, 2);
  return outputs;
}

/// NVIDIA's RPROI layer is the RPROI_TRT plugin with other field names.
Values rproi(const Layer& layer) {
  Fields renamed;
  for (const auto& [ours, plugins] : {std::pair("pooled_h", "poolingH"),
                                      {"pooled_w", "poolingW"},
                                      {"spatial_scale", "spatialScale"},
                                      {"prenms_top", "preNmsTop"},
                                      {"nms_max_out", "nmsMaxOut"},
                                      {"iou_threshold", "iouThreshold"},
                                      {"min_box_size", "minBoxSize"},
                                      {"feature_stride", "featureStride"},
                                      {"anchor_ratio_count", "anchorsRatioCount"},
                                      {"anchor_scale_count", "anchorsScaleCount"},
                                      {"anchor_ratio", "anchorsRatios"},
                                      {"anchor_scale", "anchorsScales"}}) {
    if (layer.fields.has(ours)) renamed.set(plugins, layer.fields.reals(ours));
  }
  return fused_proposal(layer.with_fields(renamed));
}

}  // namespace

void add_unknown_proposal_keys(Fields& fields) {
  const std::string yaml = fields.word("param_str", "");
  for (size_t colon = yaml.find(':'); colon != std::string::npos; colon = yaml.find(':', colon + 1)) {
    std::string_view key = std::string_view(yaml).substr(0, colon);
    key = key.substr(0, key.find_last_not_of(" '\"") + 1);
    key.remove_prefix(key.find_last_of(" \t\n,'\"{") + 1);
    if (key != "feat_stride" && key != "ratios" && key != "scales") fields.set(text("param_str.{}", key), Words());
  }
}

LayerTypes detection_layers() {
  return {
      {"DetectionOutput", {detection_output}},
      {"Normalize", {normalize, kLearnt}},
      {"NormalizeBBox", {normalize, kLearnt}},
      {"PriorBox", {prior_box}},
      {"Proposal", {proposal}},
      {"ProposalLayer", {proposal}},
      {"ROIPooling", {roi_pooling}},
      {"RPROI", {rproi}},
      {"RPROI_TRT", {fused_proposal}},
  };
}

}  // namespace temper::caffe
