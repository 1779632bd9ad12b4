// mma.sync on f32 operands that are converted as they are used. The includer defines `kSplitsFloats`.
#pragma once

#include "backends/cuda/kernels/device/gemm/tf32.cuh"

namespace kernels {

/// An operand of an MMA: rounded to TF32, or if `kSplitsFloats` as the sum of two such parts.
template <int kCount>
struct Fragment {
  u32 high[kCount];
  u32 low[kCount];

  DEVICE void set(int i, u32 bits) {
    if constexpr (kSplitsFloats) {
      split_tf32(bits, high[i], low[i]);
      low[i] = round_to_tf32(low[i]);
    } else {
      high[i] = round_to_tf32(bits);
    }
  }
};

DEVICE void multiply_tf32(float* sums, const u32 (&a)[4], const u32 (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// Tensor cores truncate as they accumulate, so split products are added to the sums outside them.
DEVICE void multiply_fragments(float* sums, const Fragment<4>& a, const Fragment<2>& b) {
  if constexpr (kSplitsFloats) {
    float part[4] = {};
    multiply_tf32(part, a.low, b.high);
    multiply_tf32(part, a.high, b.low);
    multiply_tf32(part, a.high, b.high);
    FOR_EACH(i, 4) sums[i] += part[i];
  } else {
    multiply_tf32(sums, a.high, b.high);
  }
}

}  // namespace kernels
