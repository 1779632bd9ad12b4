// Depthwise convolution: the sums of a few adjacent pixels stay in registers, for one vector of channels at a time.
//
// Small groups are as many depthwise convolutions as a group has channels. After each, the sums move on by one lane
// within their group, so that in the end each has met every input of the group, and is back in its own lane.
#include <algorithm>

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

/// Each input is loaded once for all the pixels that see it. Bit `i` of `inside` says whether the `i`th is no padding.
template <int kWidth, int kStride>
HWY_INLINE void add_line(const float* input, const float*& weights, int64_t channels, int64_t tap_stride,
                         uint32_t inside, Vector (&sums)[kPixels]) {
  Vector taps[kWidth];
  TEMPER_UNROLL for (int tap = 0; tap < kWidth; ++tap, weights = opaque(weights + tap_stride)) taps[tap] =
      load(weights);
  TEMPER_UNROLL for (int step = 0; step < (kPixels - 1) * kStride + kWidth; ++step, input = opaque(input + channels)) {
    if (HWY_UNLIKELY((inside >> step & 1) == 0)) continue;
    const Vector x = load(input);
    TEMPER_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      const int tap = step - pixel * kStride;
      if (tap >= 0 && tap < kWidth) sums[pixel] = hn::MulAdd(x, taps[tap], sums[pixel]);
    }
  }
}

template <int kElements>
HWY_INLINE void fetch(const float* from) {
  from = opaque(from);
  TEMPER_UNROLL for (int i = 0; i < kElements; i += kLineElements) __builtin_prefetch(from + i, 0, 2);
}

using Rotation = decltype(hn::IndicesFromVec(kFloats, hn::Zero(hn::RebindToSigned<Floats>())));

HWY_INLINE Rotation rotation_within(int64_t group_size) {
  const hn::RebindToSigned<Floats> ints;
  const auto within = hn::Set(ints, static_cast<int32_t>(group_size - 1));
  return hn::IndicesFromVec(kFloats, hn::Or(hn::AndNot(within, hn::Iota(ints, 0)), hn::And(within, hn::Iota(ints, 1))));
}

HWY_INLINE void rotate(Vector (&sums)[kPixels], Rotation rotation) {
  TEMPER_UNROLL for (Vector& sum : sums) sum = hn::TableLookupLanes(sum, rotation);
}

/// For any window, and for the last few channels.
HWY_NOINLINE void convolve_any(const DepthwiseLine& line, int64_t pixel, int64_t channel) {
  const int64_t tap_stride = round_up(line.channels, kLanes);
  const int64_t count = line.channels - channel;
  Vector sums[kPixels];
  TEMPER_UNROLL for (Vector& sum : sums) sum = hn::Zero(kFloats);
  for (int64_t set = 0; set < line.group_size; ++set) {
    const float* weights = line.weights + set * line.rotation_stride + channel;
    for (int64_t y = 0; y < line.input_lines; ++y) {
      for (int64_t tap = 0; tap < line.kernel_width; ++tap, weights += tap_stride) {
        const Vector weight = load(weights);
        int64_t x = line.first_x + pixel * line.stride + tap * line.dilation;
        const float* input = line.input + y * line.input_line_stride + x * line.channels + channel;
        TEMPER_UNROLL for (Vector& sum : sums) {
          if (static_cast<uint64_t>(x) < static_cast<uint64_t>(line.input_width))
            sum = hn::MulAdd(load(input, count), weight, sum);
          x = opaque(x + line.stride);
          input = opaque(input + line.stride * line.channels);
        }
      }
    }
    if (line.group_size > 1) rotate(sums, rotation_within(line.group_size));
  }
  finish(sums, line.pixels - pixel, line.to.at(pixel, 0), channel, count);
}

template <int kWidth, int kStride, bool kHasGroups>
HWY_INLINE void convolve_whole_vectors(const DepthwiseLine& line, int64_t pixel, uint32_t inside, int64_t pixels) {
  const Destination to = line.to.at(pixel, 0);
  const int64_t channels = line.channels;
  const int64_t tap_stride = round_up(channels, kLanes);
  const float* corner = line.input + (line.first_x + pixel * kStride) * channels;
  const Rotation rotation = rotation_within(line.group_size);
  for (int64_t channel = 0; channel + kLanes <= channels; channel += kLanes) {
    if (line.next_input != nullptr) {
      const int64_t done = pixel * channels + channel * kPixels;
      fetch<kPixels * kLanes * kStride * kStride>(line.next_input + done * kStride * kStride);
      fetch<kPixels * kLanes>(line.next_output + done);
    }
    Vector sums[kPixels];
    TEMPER_UNROLL for (Vector& sum : sums) sum = hn::Zero(kFloats);
#pragma GCC unroll 1
    for (int64_t set = 0; set < (kHasGroups ? line.group_size : 1); ++set) {
      const float* weights = line.weights + set * line.rotation_stride + channel;
      const float* input = corner + channel;
#pragma GCC unroll 1
      for (int64_t y = line.input_lines; y > 0; --y, input += line.input_line_stride) {
        add_line<kWidth, kStride>(input, weights, channels, tap_stride,
                                  __builtin_constant_p(inside) ? inside : opaque(inside), sums);
      }
      if constexpr (kHasGroups) rotate(sums, rotation);
    }
    finish(sums, pixels, to, channel, kLanes);
  }
}

template <int kWidth, int kStride, bool kHasGroups = false>
HWY_NOINLINE void convolve(const DepthwiseLine& line) {
  constexpr int64_t kSteps = (kPixels - 1) * kStride + kWidth;
  constexpr uint32_t kAll = (1U << kSteps) - 1;
  for (int64_t pixel = 0; pixel < line.pixels; pixel += kPixels) {
    const int64_t x = line.first_x + pixel * kStride;
    const uint32_t inside = kAll << std::clamp<int64_t>(-x, 0, kSteps) &
                            kAll >> std::clamp<int64_t>(x + kSteps - line.input_width, 0, kSteps);
    if (inside == kAll && pixel + kPixels <= line.pixels) {
      convolve_whole_vectors<kWidth, kStride, kHasGroups>(line, pixel, kAll, kPixels);
    } else {
      convolve_whole_vectors<kWidth, kStride, kHasGroups>(line, pixel, inside, line.pixels - pixel);
    }
    if (line.channels % kLanes != 0) convolve_any(line, pixel, line.channels / kLanes * kLanes);
  }
}

void depthwise(const DepthwiseLine& line) {
  const auto is = [&](int width, int stride) {
    return line.kernel_width == width && line.stride == stride && line.dilation == 1;
  };
  if (line.group_size > 1) {
    if (is(3, 1)) return convolve<3, 1, true>(line);
    if (is(3, 2)) return convolve<3, 2, true>(line);
  } else {
    if (is(3, 1)) return convolve<3, 1>(line);
    if (is(3, 2)) return convolve<3, 2>(line);
    if (is(5, 1)) return convolve<5, 1>(line);
    if (is(5, 2)) return convolve<5, 2>(line);
    if (is(7, 1)) return convolve<7, 1>(line);
  }
  for (int64_t pixel = 0; pixel < line.pixels; pixel += kPixels) {
    for (int64_t channel = 0; channel < line.channels; channel += kLanes) convolve_any(line, pixel, channel);
  }
}

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

DepthwiseFunction depthwise_kernel(InstructionSet set) { return TEMPER_FOR_INSTRUCTION_SET(set, depthwise); }

}  // namespace temper::cpu
#endif
