// Depthwise convolution: the sums of a few adjacent pixels stay in registers, for one vector of channels at a time.
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/targets.h"
#include "support/integers.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPixels = 8;

/// One vector of channels of one input line, from the first tap of the first pixel on.
struct InputLine {
  const float* start;
  int64_t channels;
  int64_t first_x;
  int64_t width;
  int64_t count;

  HWY_INLINE bool has(int64_t step) const {
    return static_cast<uint64_t>(first_x + step) < static_cast<uint64_t>(width);
  }
  HWY_INLINE Vector at(int64_t step) const { return load(start + (first_x + step) * channels, count); }
};

/// With the window known, each input is loaded once for all the pixels that see it. A width of 0 means any window.
template <int kWidth, int kStride>
HWY_INLINE void add_line(const DepthwiseLine& line, const InputLine& in, const float* weights, int64_t tap_stride,
                         Vector (&sums)[kPixels]) {
  if constexpr (kWidth == 0) {
    for (int64_t tap = 0; tap < line.kernel_width; ++tap) {
      const Vector weight = load(weights + tap * tap_stride);
      TEMPER_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int64_t step = pixel * line.stride + tap * line.dilation;
        if (in.has(step)) sums[pixel] = hn::MulAdd(in.at(step), weight, sums[pixel]);
      }
    }
  } else {
    Vector taps[kWidth];
    TEMPER_UNROLL for (int tap = 0; tap < kWidth; ++tap) taps[tap] = load(weights + tap * tap_stride);
    TEMPER_UNROLL for (int step = 0; step < (kPixels - 1) * kStride + kWidth; ++step) {
      if (HWY_UNLIKELY(!in.has(step))) continue;
      const Vector x = in.at(step);
      TEMPER_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int tap = step - pixel * kStride;
        if (tap >= 0 && tap < kWidth) sums[pixel] = hn::MulAdd(x, taps[tap], sums[pixel]);
      }
    }
  }
}

template <int kWidth, int kStride>
HWY_INLINE void convolve_vector(const DepthwiseLine& line, int64_t pixel, const Destination& to, int64_t channel,
                                int64_t count) {
  const int64_t tap_stride = round_up(line.channels, kLanes);
  Vector sums[kPixels];
  TEMPER_UNROLL for (Vector& sum : sums) sum = hn::Zero(kFloats);
#pragma GCC unroll 1
  for (int64_t y = 0; y < line.input_lines; ++y) {
    const InputLine in{line.input + y * line.input_line_stride + channel, line.channels,
                       line.first_x + pixel * line.stride, line.input_width, count};
    add_line<kWidth, kStride>(line, in, line.weights + y * line.kernel_width * tap_stride + channel, tap_stride, sums);
  }
  finish(sums, line.pixels - pixel, to, channel, count);
}

template <int kWidth, int kStride>
HWY_NOINLINE void convolve(const DepthwiseLine line) {
  for (int64_t pixel = 0; pixel < line.pixels; pixel += kPixels) {
    const Destination to = line.to.at(pixel, 0);
    int64_t channel = 0;
    for (; channel + kLanes <= line.channels; channel += kLanes)
      convolve_vector<kWidth, kStride>(line, pixel, to, channel, kLanes);
    if (channel < line.channels) convolve_vector<0, 0>(line, pixel, to, channel, line.channels - channel);
  }
}

void depthwise(const DepthwiseLine& line) {
  const auto is = [&](int width, int stride) {
    return line.kernel_width == width && line.stride == stride && line.dilation == 1;
  };
  if (is(3, 1)) return convolve<3, 1>(line);
  if (is(3, 2)) return convolve<3, 2>(line);
  if (is(5, 1)) return convolve<5, 1>(line);
  if (is(7, 1)) return convolve<7, 1>(line);
  convolve<0, 0>(line);
}

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

DepthwiseFunction depthwise_kernel(InstructionSet set) { return TEMPER_FOR_INSTRUCTION_SET(set, depthwise); }

}  // namespace temper::cpu
#endif
