// Reading an image at places that are data, for the plugins that do what ONNX's operators do. Images are
// channels-first.
#pragma once

#include "ir/builder.h"

namespace temper::onnx {

struct GridRule {
  // Both are in PyTorch's order.
  enum class Mode : std::uint8_t { kLinear, kNearest, kCubic };
  enum class Padding : std::uint8_t { kZeros, kBorder, kReflection };

  Mode mode = Mode::kLinear;
  Padding padding = Padding::kZeros;
  bool align_corners = false;
};

Value sample_grid(Builder& b, Value x, Value grid, const GridRule& rule);

struct DeformableConv {
  Value x;
  Value weights;
  Value offsets;
  Value bias;  ///< It may be null, as may the mask.
  Value mask;
  Window window;
  int64_t groups = 1;
  int64_t offset_groups = 1;
};

Value convolve_deformably(Builder& b, const DeformableConv& conv);

}  // namespace temper::onnx
