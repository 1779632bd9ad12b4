// Elements of f16 or bf16, by `kIsBf16`: converting, copying and multiplying them.
#pragma once

#include "backends/cuda/kernels/device/ampere.cuh"

namespace kernels {

/// Two elements in a word, the first in its lower half.
DEVICE u32 pack_pair(float first, float second) {
  u32 pair;
  if constexpr (kIsBf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else if constexpr (__CUDA_ARCH__ < 800) {
    asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
        : "=r"(pair)
        : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

DEVICE float widened(u16 element) {
  if constexpr (kIsBf16) return __uint_as_float((u32)element << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(element));
  return value;
}

DEVICE float element_of(u32 pair, int which) {
  u16 halves[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  return widened(halves[which]);
}

/// Starts to copy 1, 2, 4 or 8 elements at `from[offset]`, which need not exist unless they are present.
template <int kCount>
DEVICE void copy_elements(u32 to, const u16* from, i64 offset, bool is_present) {
  copy_async<2 * kCount>(to, from + offset, is_present);
}

#define MULTIPLY_16X8(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/// Adds the product of 16 rows and 8 columns, 16 deep, to four sums a thread.
DEVICE void multiply_16x8(float* sums, const u32 (&a)[4], const u32* b) {
  if constexpr (kIsBf16) {
    MULTIPLY_16X8("bf16");
  } else if constexpr (__CUDA_ARCH__ < 800) {
    FOR_EACH(half, 2) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
  } else {
    MULTIPLY_16X8("f16");
  }
}

/// The same for 16 columns and eight sums.
DEVICE void multiply_16x16(float* sums, const u32 (&a)[4], const u32 (&b)[4]) {
  multiply_16x8(sums, a, b);
  multiply_16x8(sums + 4, a, b + 2);
}

}  // namespace kernels
