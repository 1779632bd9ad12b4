// A convolution with its sizes known.
#pragma once

#include <array>

#include "loop/problem.h"

namespace temper::cpu {

struct ConvAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  /// The input position that a tap of an ordinary convolution reads. It may lie in the padding.
  int64_t source(int64_t position, int64_t tap) const { return position * stride + tap * dilation - pad_before; }
  bool contains(int64_t input_position) const { return input_position >= 0 && input_position < input; }
};

struct ConvGeometry {
  static constexpr int kMostAxes = 3;

  /// Depth, height and width. Those that the convolution does not have are of size 1.
  std::array<ConvAxis, kMostAxes> axes;
  int64_t images = 0;
  int64_t input_channels = 0;
  int64_t output_channels = 0;
  int64_t groups = 1;
  bool is_transposed = false;

  ConvGeometry() = default;
  ConvGeometry(const ConvProblem& conv, const Bindings& bindings);

  const ConvAxis& height() const { return axes[1]; }
  const ConvAxis& width() const { return axes[2]; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  int64_t input_pixels() const { return images * axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_pixels() const { return images * axes[0].output * axes[1].output * axes[2].output; }
};

}  // namespace temper::cpu
