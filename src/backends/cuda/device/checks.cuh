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

/// Whether a finite value is infinite as an f16. Such floats have consecutive bits. So after a subtraction, which wraps
/// all others around to larger numbers, one comparison of the least serves all lanes. Doubling drops the sign.
template <Overflow kSide, int kLanes>
DEVICE bool has_overflow(const f32* values) {
  constexpr u32 kFirstOverflow = 0x477ff000;  // 65520
  constexpr u32 kSign = kSide == Overflow::kNegative ? 0x80000000 : 0;
  constexpr u32 kScale = kSide == Overflow::kEither ? 2 : 1;
  u32 least = ~0u;
  FOR_EACH(lane, kLanes) least = lesser(least, (bit_cast<u32>(values[lane]) - (kSign | kFirstOverflow)) * kScale);
  return least < (float_bits::kInfinity - kFirstOverflow) * kScale;
}

/// A running maximum of values as they are rounded to f16, which a store needs anyway: a quarter of an instruction for
/// each on Hopper. It cannot tell an overflow from an infinity that was there.
struct RoundedPeak {
  u32 pair = 0;  // Neither half can be negative or NaN.

  template <Overflow kSide, int kLanes, class Stored = f16>
  DEVICE void add(const f32* values) {
#if __CUDA_ARCH__ >= 800
    if constexpr (kLanes % 2 == 0) {
      const Packed<Stored, kLanes> rounded = pack<Stored>(*reinterpret_cast<const f32(*)[kLanes]>(values));
      FOR_EACH(i, kLanes / 2) {
        u32 next = rounded.words[i];
        if (kSide == Overflow::kEither) asm("abs.f16x2 %0, %0;" : "+r"(next));
        if (kSide == Overflow::kNegative) asm("neg.f16x2 %0, %0;" : "+r"(next));
        asm("max.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(next));
      }
      return;
    }
#endif
    if (has_overflow<kSide, kLanes>(values)) pair = 0x7c00;
  }

  DEVICE bool is_infinite() const { return ((pair + 0x04000400) & 0x80008000) != 0; }
};

template <Overflow kSide, int kLanes>
DEVICE void check_overflow(u64* status, int check, const f32* values) {
  RoundedPeak peak;
  peak.add<kSide, kLanes>(values);
  if (__builtin_expect(peak.is_infinite(), 0)) report_if(has_overflow<kSide, kLanes>(values), status, check);
}

/// Also reports an infinity that was there before rounding.
template <int kLanes>
DEVICE void check_finite(u64* status, int check, const f32* values) {
  constexpr f32 kFirstOverflow = 65520;
  f32 peak = 0;
  FOR_EACH(lane, kLanes) peak = fmaxf(peak, fabsf(values[lane]));
  report_if(peak >= kFirstOverflow, status, check);
}

/// One check for a whole tile of a GEMM that ends in a ReLU, where no mask can be meant. A branch after each store
/// costs ResNet-50 3%.
struct ReluWatch {
  RoundedPeak peak;

  /// The values are of one row. An infinity in that row of the GEMM's input is no overflow, and shows in all its sums.
  template <int kLanes, class Sum>
  DEVICE void add(const f32* before_relu, Sum any_sum) {
    RoundedPeak next = peak;
    next.add<Overflow::kPositive, kLanes, Rectified>(before_relu);
    if (fabsf(f32(any_sum)) < bit_cast<f32>(float_bits::kInfinity)) peak = next;
  }

  DEVICE bool has_failed() const { return peak.is_infinite(); }
};
