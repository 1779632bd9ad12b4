#pragma once

#include <array>

#include "import/onnx/call.h"

namespace temper::onnx {

struct RoiAlignRule {
  enum class Pooling : std::uint8_t {
    kAverage,
    kLargestTerm,    ///< ONNX's "max": of the four weighted pixels of every sample.
    kLargestSample,  ///< MMCV's.
  };

  std::array<int64_t, 2> bins = {1, 1};  ///< Rows and columns.
  double spatial_scale = 1;
  /// Pixel centres are at halves. Otherwise they are at whole numbers, and a region is at least one pixel wide.
  bool is_shifted = true;
  int64_t sampling_ratio = 0;  ///< Zero: as many samples as a bin has pixels.
  Pooling pooling = Pooling::kAverage;
};

/// `x` is channels-first. A region is left, top, right and bottom, and `image` says of which image.
Value align_regions(Builder& b, Value x, Value regions, Value image, const RoiAlignRule& rule);

Value roi_align(Builder& b, const Call& node);

}  // namespace temper::onnx
