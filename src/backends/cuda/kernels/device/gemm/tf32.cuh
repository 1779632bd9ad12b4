// FP32 on the tensor cores, which read the top 19 bits of a float and truncate as they accumulate.
//
// A float is split into a high part, rounded to TF32, and the rest. Three products then give all but 2^-22 of the
// whole one. The small ones go first, into an accumulator that starts at zero, and after a few steps along K that is
// added to the sums by an ordinary, rounding addition. So truncation errs by a last place of a short sum, not of the
// long one.
//
// The low part of a float under 2^-113 would be subnormal, and lose bits. So where all of a row's elements in a few
// steps are tiny they are scaled up first, and their product is scaled back as it is added. Tiny weights are scaled
// when they are packed.
#pragma once

#include "backends/cuda/device/prelude.cuh"

namespace kernels {

/// Before Hopper this is several instructions, and ties go away from zero.
DEVICE u32 round_to_tf32(u32 bits) {
  u32 rounded;
  if constexpr (__CUDA_ARCH__ >= 900) {
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(__uint_as_float(bits)));
  } else {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(__uint_as_float(bits)));
  }
  return rounded;
}

/// The high part is always finite. An infinity or a NaN stays in the low part, where it meets only the other operand's
/// high part, and so keeps its sign.
DEVICE void split_tf32(u32 bits, u32& high, u32& low) {
  const float largest = __uint_as_float(0x7f7fe000);
  const float value = __uint_as_float(bits);
  if constexpr (__CUDA_ARCH__ >= 900) {
    float finite;
    asm("min.xorsign.abs.f32 %0, %1, %2;" : "=f"(finite) : "f"(value), "f"(largest));
    high = round_to_tf32(__float_as_uint(finite));
  } else {
    high = (__float_as_uint(fminf(fmaxf(value, -largest), largest)) + 0x1000) & 0xffffe000;
  }
  low = __float_as_uint(value - __uint_as_float(high));
}

/// A warp's 16 rows of A for `kMmas` MMAs, split. Words 0 and 2 of each are of a thread's first row.
template <int kMmas, bool kBIsScaled>
struct SplitRows {
  // `Mma` on the host has the same two.
  static constexpr float kTiny = 0x1p-60f;
  static constexpr float kScale = 0x1p24f;
  static constexpr float kUnscaleB = kBIsScaled ? 1 / kScale : 1;

  u32 high[kMmas][4];
  u32 low[kMmas][4];
  float unscale[2];

  SplitRows() = default;
  /// The whole warp must call it.
  DEVICE explicit SplitRows(const u32 (*whole)[4]) {
    float largest[2] = {};
    FOR_EACH(k, kMmas) FOR_EACH(i, 4) largest[i % 2] = fmaxf(largest[i % 2], fabsf(__uint_as_float(whole[k][i])));
    // For a single MMA, the branch would cost more than it saves.
    if (kMmas > 1 && __all_sync(~0u, is_moderate(largest[0]) && is_moderate(largest[1]))) {
      FOR_EACH(row, 2) unscale[row] = kUnscaleB;
      FOR_EACH(k, kMmas) FOR_EACH(i, 4) split_moderate(whole[k][i], high[k][i], low[k][i]);
      return;
    }
    FOR_EACH(row, 2) {
      const bool is_tiny = (__ballot_sync(~0u, largest[row] >= kTiny) & 0xf << (threadIdx.x & 28)) == 0;
      unscale[row] = is_tiny ? kUnscaleB / kScale : kUnscaleB;
      FOR_EACH(k, kMmas) FOR_EACH(i, 2) {
        const float value = __uint_as_float(whole[k][2 * i + row]) * (is_tiny ? kScale : 1);
        split_tf32(__float_as_uint(value), high[k][2 * i + row], low[k][2 * i + row]);
      }
    }
  }

  /// Adds a product of these rows, in the tensor cores' order, to the sums.
  template <int kCount>
  DEVICE void promote(float* sums, const float (&part)[kCount]) const {
    FOR_EACH(i, kCount) sums[i] = fmaf(part[i], unscale[i / 2 % 2], sums[i]);
  }

 private:
  static DEVICE bool is_moderate(float size) { return size == 0 || (size >= kTiny && size < 0x1p100f); }

  /// Veltkamp's split, on the faster FMA units: adding 2^13 times a float rounds its last 13 bits away.
  static DEVICE void split_moderate(u32 bits, u32& high, u32& low) {
    const float value = __uint_as_float(bits);
    const float rounded = fmaf(value, -0x1p13f, fmaf(value, 0x1p13f, value));
    high = __float_as_uint(rounded);
    low = __float_as_uint(value - rounded);
  }
};

}  // namespace kernels
