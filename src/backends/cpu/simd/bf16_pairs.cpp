#include "backends/cpu/simd/bf16_pairs.h"

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/bf16_pairs.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

void pair_rows(const float* from, int64_t rows, int64_t width, float* to) {
  constexpr hn::RebindToUnsigned<Floats> kBits;
  // Ties round away from zero, which is three instructions cheaper than to even.
  const auto half_step = hn::Set(kBits, 0x8000);
  const auto upper_half = hn::Set(kBits, 0xFFFF0000);
  for (int64_t row = 0; row < rows; row += 2, from += 2 * width, to += width) {
    for (int64_t i = 0; i < width; i += kLanes) {
      auto pairs = hn::ShiftRight<16>(hn::BitCast(kBits, load(from + i)) + half_step);
      if (row + 1 < rows) pairs = hn::OrAnd(pairs, hn::BitCast(kBits, load(from + width + i)) + half_step, upper_half);
      store(hn::BitCast(kFloats, pairs), to + i);
    }
  }
}

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

PairRowsFunction pair_rows_kernel(InstructionSet set) { return TEMPER_FOR_INSTRUCTION_SET(set, pair_rows); }

}  // namespace temper::cpu
#endif
