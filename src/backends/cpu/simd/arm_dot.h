// Arm's dot product of bytes, for processors with `has_int8_dot`. It is assembly, so that the code around it is still
// compiled for the baseline.
#pragma once

#ifdef __aarch64__

#include <arm_neon.h>

#include "backends/cpu/simd/quantized_kernels.h"

namespace temper::cpu {

/// Adds to each sum the product of its four bytes of `columns` with bytes `4 * kQuad` to `4 * kQuad + 3` of `row`.
template <int kQuad>
[[gnu::always_inline]] inline void add_dot(int32x4_t& sums, int8x16_t columns, int8x16_t row) {
  asm volatile(
#ifndef __ARM_FEATURE_DOTPROD
      ".arch armv8.2-a+dotprod\n\t"
#endif
      "sdot %0.4s, %1.16b, %2.4b[%3]"
      : "+w"(sums)
      : "w"(columns), "w"(row), "i"(kQuad));
}

/// Both operands of that are signed, so an unsigned one goes in less 128. The other's sum, times 128, makes up for it.
[[gnu::always_inline]] inline int8x16_t less_128(uint8x16_t bytes) {
  return vreinterpretq_s8_u8(veorq_u8(bytes, vdupq_n_u8(0x80)));
}

/// Four columns times a block. `codes(i)` has the unsigned codes of `kBits` that go with the block's quad `i`.
template <int kBits, class Codes>
[[gnu::always_inline]] inline int32x4_t block_product_by_dot(const Codes& codes, const ByteBlock& x) {
  const auto signed_codes = [&](int i) { return kBits == 8 ? less_128(codes(i)) : vreinterpretq_s8_u8(codes(i)); };
  int32x4_t sums[2] = {};
  for (int half = 0; half < 2; ++half) {
    const int8x16_t row = vld1q_s8(&x.bytes[16 * half]);
    if (kBits == 8) sums[half] = vdupq_n_s32(128 * vaddlvq_s8(row));
    add_dot<0>(sums[half], signed_codes(4 * half), row);
    add_dot<1>(sums[half], signed_codes(4 * half + 1), row);
    add_dot<2>(sums[half], signed_codes(4 * half + 2), row);
    add_dot<3>(sums[half], signed_codes(4 * half + 3), row);
  }
  return vaddq_s32(sums[0], sums[1]);
}

/// `GemmKernels::multiply_quads`
void multiply_quads_by_dot(const PanelGemm& gemm);

}  // namespace temper::cpu

#endif
