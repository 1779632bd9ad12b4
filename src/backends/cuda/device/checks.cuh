// The checks of loop programs. One that fails stores a word, packed as in `backends/status_word.h`, and the kernel goes
// on.
#pragma once

#include "backends/cuda/device/elements.cuh"

DEVICE void report_if(bool has_failed, u64* status, int check, i64 operand = 0) {
  constexpr i64 kLargestOperand = (i64(1) << 47) - 1;
  if (has_failed && status != nullptr)
    *status = u64(greater(lesser(operand, +kLargestOperand), -kLargestOperand)) << 16 | u16(check + 1);
}

DEVICE void check_index(u64* status, int check, i64 index, i64 first, i64 last) {
  report_if(index < first || index > last, status, check, index);
}

DEVICE void check_divisor(u64* status, int check, i64 divisor) { report_if(divisor == 0, status, check); }

enum class Overflow { kEither, kPositive, kNegative };

/// A check that finite f32 values stay finite as f16, in two parts. `watch` folds the rounded values, which a store
/// needs anyway, into a running maximum: half an instruction for each. Only if that `may_fail` does `run` tell an
/// overflow from an infinity that was there. Several checks may share one maximum, which starts as 0, and one branch.
template <Overflow kSide, int kLanes, int kNumber>
struct OverflowCheck {
  f32 values[kLanes];

  DEVICE void watch(const f32* unrounded, u32& peak) {
    FOR_EACH(lane, kLanes) values[lane] = unrounded[lane];
#if __CUDA_ARCH__ >= 800
    if constexpr (kLanes % 2 == 0) {
      const Packed<f16, kLanes> rounded = pack<f16>(values);
      FOR_EACH(i, kLanes / 2) {
        u32 pair = rounded.words[i];
        if (kSide == Overflow::kEither) asm("abs.f16x2 %0, %0;" : "+r"(pair));
        if (kSide == Overflow::kNegative) asm("neg.f16x2 %0, %0;" : "+r"(pair));
        asm("max.f16x2 %0, %0, %1;" : "+r"(peak) : "r"(pair));
      }
      return;
    }
#endif
    if (has_failed()) peak = 0x7c00;
  }

  /// Whether either half is infinite. Neither can be negative or NaN.
  static DEVICE bool may_fail(u32 peak) { return __builtin_expect(((peak + 0x04000400) & 0x80008000) != 0, 0); }

  DEVICE void run(u64* status) const { report_if(has_failed(), status, kNumber); }

  /// All of it at once.
  static DEVICE void check(const f32* unrounded, u64* status) {
    OverflowCheck self;
    u32 peak = 0;
    self.watch(unrounded, peak);
    if (may_fail(peak)) self.run(status);
  }

 private:
  // The finite floats that round to infinity have consecutive bits. So after a subtraction, which wraps all others
  // around to larger numbers, one comparison of the least serves all lanes. Doubling drops the sign.
  DEVICE bool has_failed() const {
    constexpr u32 kFirstOverflow = 0x477ff000;  // 65520
    constexpr u32 kSign = kSide == Overflow::kNegative ? 0x80000000 : 0;
    constexpr u32 kScale = kSide == Overflow::kEither ? 2 : 1;
    u32 least = ~0u;
    FOR_EACH(lane, kLanes) least = lesser(least, (bit_cast<u32>(values[lane]) - (kSign | kFirstOverflow)) * kScale);
    return least < (float_bits::kInfinity - kFirstOverflow) * kScale;
  }
};

/// Stands for it in an epilogue that has none.
struct NoCheck {
  static DEVICE bool may_fail(u32) { return false; }
};
