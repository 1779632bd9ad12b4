// The checks of loop programs. One that fails stores a word, packed as in `backends/status_word.h`, and the kernel goes
// on. The store is predicated, so a check does not split the code around it.
#pragma once

#include "backends/cuda/device/prelude.cuh"

DEVICE void report_if(bool has_failed, u64* status, int check, i64 operand = 0) {
  constexpr i64 kLargestOperand = (i64(1) << 47) - 1;
  if (has_failed && status != nullptr)
    *status = u64(greater(lesser(operand, +kLargestOperand), -kLargestOperand)) << 16 | u16(check + 1);
}

DEVICE void check_index(u64* status, int check, i64 index, i64 first, i64 last) {
  report_if(index < first || index > last, status, check, index);
}

DEVICE void check_divisor(u64* status, int check, i64 divisor) { report_if(divisor == 0, status, check); }

/// The finite floats that round to an infinite f16 have consecutive bits. So after one subtraction each, which wraps
/// all others around to larger numbers, a single comparison of the least serves all lanes. A `kScale` of 2 drops the
/// sign.
template <u32 kScale, u32 kSign, int kLanes>
DEVICE void check_f16_range(u64* status, int check, const f32* values) {
  constexpr u32 kFirstOverflow = 0x477ff000;  // 65520
  constexpr u32 kInfinity = 0x7f800000;
  u32 least = ~0u;
  FOR_EACH(lane, kLanes) least = lesser(least, (bit_cast<u32>(values[lane]) - (kSign | kFirstOverflow)) * kScale);
  report_if(least < (kInfinity - kFirstOverflow) * kScale, status, check);
}

template <int kLanes>
DEVICE void check_overflow(u64* status, int check, const f32* values) {
  check_f16_range<2, 0, kLanes>(status, check, values);
}

template <int kLanes>
DEVICE void check_positive_overflow(u64* status, int check, const f32* values) {
  check_f16_range<1, 0, kLanes>(status, check, values);
}

template <int kLanes>
DEVICE void check_negative_overflow(u64* status, int check, const f32* values) {
  check_f16_range<1, 0x80000000, kLanes>(status, check, values);
}
