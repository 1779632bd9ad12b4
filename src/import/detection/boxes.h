// Making and decoding boxes. A box is four f32 on the last axis: the low corner's x and y, then the high corner's.
#pragma once

#include "import/layers/fields.h"
#include "ir/builder.h"

namespace temper {

struct BoxSize {
  double width = 0;
  double height = 0;
};

/// An f32 vector of two sizes.
Value x_and_y(Builder& b, const Dim& x, const Dim& y);

/// [rows * columns * sizes, 4]: a box of each size around `(column, row) * step + origin`, for each cell of a grid.
Value grid_boxes(Builder& b, const Dim& rows, const Dim& columns, Value step, const Operand& origin,
                 const std::vector<BoxSize>& sizes);

/// [1, 2, 4 * boxes]: the boxes in one plane, and one or four variances for each in the other.
Value with_variances(Value boxes, const Reals& variances);

/// SSD's default boxes.
struct PriorBoxRule {
  Reals min_sizes;
  Reals max_sizes;
  Reals aspect_ratios;
  bool flip = true;
  bool clip = false;
  Reals variances;
  BoxSize image;  ///< Zero: that of the image.
  BoxSize step;   ///< Zero: the image over the feature map.
  double offset = 0.5;
};

/// Reads only the shapes of `features` and `image`, which are channels-first. Laid out by `with_variances`.
Value prior_boxes(Value features, Value image, const PriorBoxRule& rule);

/// The two halves of each box: its corners, or a centre and a size.
std::pair<Value, Value> halves(Value boxes);
Value corners_of(Value centre, Value size);
/// From corners to a centre and a size, on the last axis.
Value centre_and_size(Value boxes);
/// Moves the centre by the first half of `deltas` times the size, and scales the size by e to the second half.
Value apply_deltas(Value centres_and_sizes, Value deltas);

/// In TensorRT's order. Caffe has the first three.
enum class BoxCode : std::uint8_t { kCorner, kCenterSize, kCornerSize, kTensorFlowCenter };

/// The operands broadcast. Without `variances`, they are already in the offsets.
Value decode_boxes(Value offsets, Value priors, Value variances, BoxCode code);

/// `out[g, i] = rows[g, index[g, i]]`, for rows [groups, n, width].
Value pick_rows(Value rows, Value index);

}  // namespace temper
