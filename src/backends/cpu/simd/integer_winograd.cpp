#include "backends/cpu/simd/integer_winograd.h"

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/integer_winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSide = IntegerWinogradKernels::kSide;
constexpr hn::RebindToSigned<Floats> kSums;
constexpr hn::Repartition<int16_t, Floats> kInputs;
using Sums = hn::Vec<decltype(kSums)>;
using Inputs = hn::Vec<decltype(kInputs)>;

HWY_INLINE void mix_inputs(Inputs& a, Inputs& b, Inputs& c, Inputs& d) {
  a = a - c;
  d = b - d;
  const Inputs sum = b + c;
  c = c - b;
  b = sum;
}

HWY_INLINE void transform_channels(const uint8_t* const* pixels, int64_t channel, int64_t count, int16_t* to,
                                   int64_t position_stride) {
  constexpr hn::Rebind<uint8_t, decltype(kInputs)> kBytes;
  Inputs tile[kSide][kSide];
  TEMPER_UNROLL for (int x = 0; x < kSide; ++x) {
    TEMPER_UNROLL for (int y = 0; y < kSide; ++y) {
      const uint8_t* from = pixels[y * kSide + x] + channel;
      tile[y][x] =
          hn::PromoteTo(kInputs, count >= 2 * kLanes ? hn::LoadU(kBytes, from) : hn::LoadN(kBytes, from, count));
    }
    mix_inputs(tile[0][x], tile[1][x], tile[2][x], tile[3][x]);
  }
  TEMPER_UNROLL for (auto& line : tile) {
    mix_inputs(line[0], line[1], line[2], line[3]);
    TEMPER_UNROLL for (int x = 0; x < kSide; ++x, to = opaque(to + position_stride)) hn::StoreU(line[x], kInputs, to);
  }
}

void transform_input(const uint8_t* const* pixels, int64_t channels, int16_t* to, int64_t position_stride) {
  int64_t c = 0;
  for (; c + 2 * kLanes <= channels; c += 2 * kLanes)
    transform_channels(pixels, c, 2 * kLanes, to + c, position_stride);
  if (c < channels) transform_channels(pixels, c, channels - c, to + c, position_stride);
}

void transform_output(const int32_t* from, int64_t position_stride, int64_t channels, int32_t* to, int64_t pixel_stride,
                      int64_t line_stride) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    Sums lines[kSide][2];
    const int32_t* next = from + c;
    TEMPER_UNROLL for (auto& line : lines) {
      Sums m[kSide];
      TEMPER_UNROLL for (int x = 0; x < kSide; ++x, next = opaque(next + position_stride)) m[x] =
          hn::LoadU(kSums, next);
      line[0] = m[0] + m[1] + m[2];
      line[1] = m[1] - m[2] - m[3];
    }
    TEMPER_UNROLL for (int x = 0; x < 2; ++x) {
      int32_t* const pixel = to + x * pixel_stride + c;
      hn::StoreU(hn::ShiftRight<2>(lines[0][x] + lines[1][x] + lines[2][x]), kSums, pixel);
      hn::StoreU(hn::ShiftRight<2>(lines[1][x] - lines[2][x] - lines[3][x]), kSums, pixel + line_stride);
    }
  }
}

constexpr IntegerWinogradKernels kIntegerWinogradKernels{transform_input, transform_output};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const IntegerWinogradKernels& integer_winograd_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kIntegerWinogradKernels);
}

}  // namespace temper::cpu
#endif
