// Kernels for convolutions whose GEMMs would leave most lanes idle, under the terms of `kernels.h`.
#pragma once

#include "backends/cpu/simd/kernels.h"

namespace temper::cpu {

/// Where a tap finds its vector of the first pixel's input, and its vector of weights.
struct VectorTap {
  int64_t input;
  int64_t weights;
};

/// Some pixels of one line, for one vector of channels, from a copy of the input that has the padding in it.
struct TapLine {
  /// Pixels are computed this many at a time, so the input has room for a multiple of it.
  static constexpr int kPixels = 8;

  const float* input = nullptr;
  int64_t pixel_stride = 0;
  const float* weights = nullptr;
  std::span<const VectorTap> taps;
  int64_t pixels = 0;
  int64_t channels = 0;
  Destination to;
};

/// Rows times a few columns of weights, which are not packed: each is all of K.
struct DotProducts {
  Rows rows;
  int64_t depth = 0;
  const float* weights = nullptr;
  int64_t columns = 0;
  Destination to;
};

struct DirectConvKernels {
  void (*convolve_line)(const TapLine& line);
  /// Copies `count` vectors that have `channels` elements each, and fills them up with zeros.
  void (*gather_vectors)(const float* from, int64_t stride, int64_t count, int64_t channels, float* to);
  /// K lies along the lanes.
  void (*multiply)(const DotProducts& products);
};
const DirectConvKernels& direct_conv_kernels(InstructionSet set);

}  // namespace temper::cpu
