// The activations of a matmul or a convolution as AMX loads them: rows at one stride, and steps along K at fixed
// offsets from each row.
//
// The output is cut into boxes of pixels. The input that a box reads is copied as a patch, with its padding, and with
// its lines sorted by their phase under the stride. Every tap of every pixel is then at `pixel * stride + offset[tap]`,
// if each line of the box is extended by a few pixels whose results are dropped. A matmul is a 1x1 convolution of one
// line, and needs no copy.
#pragma once

#include <vector>

#include "backends/cpu/gemm/conv_geometry.h"
#include "backends/cpu/gemm/operands.h"

namespace temper::cpu {

/// A matmul's matrices become images.
ConvGeometry geometry_as_conv(const Problem& problem, const Bindings& bindings);

/// How K is cut into equal steps. It depends only on the weights' shape.
struct TileSteps {
  int64_t channels = 0;  ///< Of a group, with the zeros that are appended so that steps can be long. It is even.
  int64_t run_taps = 1;  ///< So many taps of a line are adjacent in memory.
  int64_t depth = 0;     ///< Of a step, in pairs.
  int64_t count = 0;

  static TileSteps of(const ConvGeometry& conv);
};

/// Pixels of the output. A plane is an image, or one depth of it.
struct PixelBox {
  int64_t plane = 0;
  int64_t first_line = 0;
  int64_t lines = 0;
  int64_t first_pixel = 0;
  int64_t pixels = 0;
};

/// Offsets and strides are in pairs.
class TileRows {
 public:
  /// No box is larger than `largest`.
  TileRows(const ConvGeometry& conv, const BoundView& x, bool is_matmul, const TileSteps& steps,
           const PixelBox& largest);

  /// Zero if rows are read in place.
  int64_t patch_bytes() const { return patch_bytes_; }
  int64_t row_stride() const { return row_stride_; }
  /// How many rows apart a box's lines are.
  int64_t pitch() const { return pitch_; }
  int64_t rows_of(const PixelBox& box) const { return (box.lines - 1) * pitch_ + box.pixels; }
  const std::vector<int64_t>& step_offsets() const { return step_offsets_; }

  /// Makes the box's patch, if it needs one.
  void prepare(const Arguments& arguments, const PixelBox& box, std::byte* patch) const;
  /// The box's first row, in the first group.
  const float* first_row(const Arguments& arguments, const PixelBox& box, const std::byte* patch) const;

 private:
  /// The lines of a patch that come from one depth and have one phase.
  struct Layer {
    int64_t depth_tap = 0;
    int64_t phase = 0;
    int64_t extra_lines = 0;  ///< Beyond the box's.
    int64_t first_line = 0;   ///< In the patch.
  };

  void lay_out_patch(int64_t box_lines);
  const std::uint16_t* image_of(const Arguments& arguments, int64_t image) const;
  /// `line` is null if it lies in the padding.
  void copy_line(const std::uint16_t* line, const PixelBox& box, std::uint16_t* to) const;

  ConvGeometry conv_;
  BoundView x_;
  bool is_matmul_;
  TileSteps steps_;
  int64_t pixel_pairs_;
  int64_t row_stride_;
  int64_t pitch_;
  int64_t patch_bytes_ = 0;
  std::vector<Layer> layers_;
  std::vector<int64_t> step_offsets_;
};

}  // namespace temper::cpu
