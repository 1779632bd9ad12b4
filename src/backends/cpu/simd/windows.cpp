// Pooling: a window's pixels are combined in registers, a few vectors of channels at a time.
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

template <auto combine, int kVectors>
HWY_INLINE void reduce_channels(const WindowLine& line, int64_t pixel, int64_t channel, int64_t count,
                                Vector identity) {
  Vector results[kVectors];
  TEMPER_UNROLL for (Vector& result : results) result = identity;
  const float* input = static_cast<const float*>(line.input) + pixel * line.input_stride + channel;
  float* output = static_cast<float*>(line.output) + pixel * line.output_stride + channel;
  for (const WindowTap& tap : line.taps) {
    if (pixel < tap.first_pixel || pixel >= tap.end_pixel) continue;
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) results[v] =
        combine(results[v], load(input + tap.offset + v * kLanes, count));
  }
  TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Vector result = line.divisor == 1 ? results[v] * splat(line.factor) : results[v] / splat(line.divisor);
    store(result, output + v * kLanes, count);
  }
}

template <auto combine>
HWY_INLINE void reduce_windows(const WindowLine line, Vector identity) {
  constexpr int kVectors = 4;
  for (int64_t pixel = 0; pixel < line.pixels; ++pixel) {
    int64_t channel = 0;
    for (; channel + kVectors * kLanes <= line.channels; channel += kVectors * kLanes) {
      reduce_channels<combine, kVectors>(line, pixel, channel, kLanes, identity);
    }
    for (; channel < line.channels; channel += kLanes)
      reduce_channels<combine, 1>(line, pixel, channel, line.channels - channel, identity);
  }
}

void window_sum(const WindowLine& line) { reduce_windows<add>(line, splat(0)); }
void window_maximum(const WindowLine& line) { reduce_windows<maximum>(line, splat(-kInfinity)); }
void window_minimum(const WindowLine& line) { reduce_windows<minimum>(line, splat(kInfinity)); }

void window_maximum_of_bytes(const WindowLine& line) {
  constexpr hn::ScalableTag<uint8_t> kBytes;
  for (int64_t pixel = 0; pixel < line.pixels; ++pixel) {
    const uint8_t* input = static_cast<const uint8_t*>(line.input) + pixel * line.input_stride;
    uint8_t* output = static_cast<uint8_t*>(line.output) + pixel * line.output_stride;
    for (int64_t channel = 0; channel < line.channels; channel += hn::MaxLanes(kBytes)) {
      const int64_t count = line.channels - channel;
      auto result = hn::Zero(kBytes);
      for (const WindowTap& tap : line.taps) {
        if (pixel < tap.first_pixel || pixel >= tap.end_pixel) continue;
        result = hn::Max(result, hn::LoadN(kBytes, input + tap.offset + channel, count));
      }
      hn::StoreN(result, kBytes, output + channel, count);
    }
  }
}

/// Of 16-bit floats, without widening them: their bits order as integers once those of negative magnitudes are flipped.
template <int16_t kInfinityBits>
void window_maximum_of_halves(const WindowLine& line) {
  constexpr hn::ScalableTag<int16_t> kHalves;
  const auto magnitude = hn::Set(kHalves, 0x7FFF);
  const auto infinity = hn::Set(kHalves, kInfinityBits);
  const auto flipped = [&](auto bits)
                           HWY_ATTR { return hn::Xor(bits, hn::And(hn::BroadcastSignBit(bits), magnitude)); };
  for (int64_t pixel = 0; pixel < line.pixels; ++pixel) {
    const int16_t* input = static_cast<const int16_t*>(line.input) + pixel * line.input_stride;
    int16_t* output = static_cast<int16_t*>(line.output) + pixel * line.output_stride;
    for (int64_t channel = 0; channel < line.channels; channel += hn::MaxLanes(kHalves)) {
      const int64_t count = line.channels - channel;
      auto greatest = hn::Not(infinity);
      auto largest = infinity;
      for (const WindowTap& tap : line.taps) {
        if (pixel < tap.first_pixel || pixel >= tap.end_pixel) continue;
        const auto bits = hn::LoadN(kHalves, input + tap.offset + channel, count);
        greatest = hn::Max(greatest, flipped(bits));
        largest = hn::Max(largest, hn::And(bits, magnitude));
      }
      // Only a NaN has a larger magnitude than infinity.
      hn::StoreN(hn::IfThenElse(hn::Gt(largest, infinity), largest, flipped(greatest)), kHalves, output + channel,
                 count);
    }
  }
}

constexpr WindowFunction kF16Maximum = window_maximum_of_halves<0x7C00>;
constexpr WindowFunction kBF16Maximum = window_maximum_of_halves<0x7F80>;

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

WindowFunction window_kernel(InstructionSet set, ScalarOp combine, DType dtype) {
  if (dtype == DType::kU8 && combine == ScalarOp::kMax) return TEMPER_FOR_INSTRUCTION_SET(set, window_maximum_of_bytes);
  if (dtype == DType::kF16 && combine == ScalarOp::kMax) return TEMPER_FOR_INSTRUCTION_SET(set, kF16Maximum);
  if (dtype == DType::kBF16 && combine == ScalarOp::kMax) return TEMPER_FOR_INSTRUCTION_SET(set, kBF16Maximum);
  if (dtype != DType::kF32 || combine == ScalarOp::kMul) return nullptr;
  if (combine == ScalarOp::kAdd) return TEMPER_FOR_INSTRUCTION_SET(set, window_sum);
  if (combine == ScalarOp::kMax) return TEMPER_FOR_INSTRUCTION_SET(set, window_maximum);
  return TEMPER_FOR_INSTRUCTION_SET(set, window_minimum);
}

}  // namespace temper::cpu
#endif
