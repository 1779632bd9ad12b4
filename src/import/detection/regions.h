// The layers of Faster R-CNN, and SSD's normalisation. Images are channels-first, as those networks have them.
#pragma once

#include "import/detection/selection.h"

namespace temper {

struct ProposalRule {
  double feature_stride = 16;
  double base_size = 16;
  double anchor_centre = 8;  ///< Of the first cell.
  Reals ratios = {0.5, 1, 2};
  Reals scales = {8, 16, 32};
  double min_size = 16;
  bool keeps_small_boxes = false;  ///< They come last, instead of being removed.
  int64_t top_k = 6000;
  double iou_threshold = 0.7;
  int64_t keep_top_k = 300;
};

/// Scores are [images, 2 anchors, h, w], deltas [images, 4 anchors, h, w], and `image_info` has a height, a width and a
/// scale for each image. Boxes are in pixels, with both corners included.
Detections propose_regions(Value scores, Value deltas, Value image_info, const ProposalRule& rule);

/// [regions, channels, height, width]: the maximum of each bin of each box [regions, 4] in its image [regions].
Value pool_regions(Value features, Value images, Value boxes, int64_t height, int64_t width, double spatial_scale);

/// Scales to unit length over the channels at each position, or over each whole image.
Value unit_length(Value x, bool across_positions, double epsilon);

}  // namespace temper
