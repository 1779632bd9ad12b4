// Choosing detections: thresholds, sorting and non-maximum suppression. Every size here follows from the shapes of the
// operands, never from their values, so a GPU runs it all without returning to the host.
#pragma once

#include "import/detection/boxes.h"

namespace temper {

/// A fixed number of detection slots (`places`) for each image, best first. A slot's contents are undefined unless it
/// `is_found`.
struct Detections {
  Value boxes;          ///< [images, places, 4]
  Value scores;         ///< [images, places], as are the rest
  Value classes;        ///< integers
  Value is_found;       ///< bool
  Value rows_of_boxes;  ///< Which of the given boxes each was. Only `select_per_class` says.

  /// With exactly `places` slots, and zeros in those that are not found, except for `missing_class`.
  Detections padded(const Dim& places, double missing_class) const;
  /// i32 [images]
  Value counts() const;
  /// [images, places, 7]: the image, the class, the score and the box.
  Value rows() const;
};

/// SSD's rule. A count that is negative means no limit.
struct PerClassRule {
  int64_t background = -1;
  double score_threshold = 0;  ///< A score must be above it.
  int64_t top_k = -1;          ///< Of each class, before suppression.
  double iou_threshold = 0;
  double eta = 1;
  double side_offset = 0;
  int64_t keep_top_k = -1;  ///< Of each image, after suppression.
};

/// `boxes` is [images, n, 1 or classes, 4], and `scores` is [images, n, classes].
Detections select_per_class(Value boxes, Value scores, const PerClassRule& rule);

/// One list of all pairs of a box and a class, as in EfficientNMS.
struct JointRule {
  int64_t background = -1;
  double score_threshold = 0;  ///< A score may equal it.
  int64_t top_k = 0;
  double iou_threshold = 0;  ///< A box that reaches it is dropped.
  bool across_classes = false;
  int64_t keep_top_k = 0;
};

/// Operands as for `select_per_class`, but either corner may come first.
Detections select_jointly(Value boxes, Value scores, const JointRule& rule);

/// Suppresses among `candidates`, whose boxes are compared as `ordered_boxes`, and keeps the first `op.limit`.
Detections survivors(const Detections& candidates, Value ordered_boxes, Value labels, const Suppress& op,
                     double iou_threshold);

/// The rows [images, places, width] that are found, image by image and by ascending `order` within each, as
/// [count, width]. The count is read from the data. If there are none, the result is `if_none`, when that is given.
Value found_rows(Value rows, Value is_found, Value order, Value if_none = {});

/// The inputs of SSD's last layer, which only have to hold the right numbers of elements.
struct SsdHeads {
  Value offsets;
  Value scores;
  Value priors;
  int64_t classes = 0;
  std::string classes_field;  ///< `LAYER.FIELD`, for the error that says how to correct `classes`.
  bool share_location = true;
  bool variances_in_offsets = false;
  bool has_inclusive_corners = false;  ///< The priors are in pixels, and one wider than their corners are apart.
  bool priors_per_image = false;       ///< Otherwise the first image's priors serve all.
  BoxCode code = BoxCode::kCorner;
};

/// The boxes and the scores, as `select_per_class` takes them.
std::pair<Value, Value> decode_heads(const SsdHeads& heads);

}  // namespace temper
