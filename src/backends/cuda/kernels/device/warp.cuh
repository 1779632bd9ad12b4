// What a warp can do from Ampere on: asynchronous copies, and products on the tensor cores: of f16 or bf16 (by
// `kIsBf16`), or of the bytes that `INTEGER_TYPES` or `FP8_TYPES` names. Shared memory is named by 32-bit addresses.
#pragma once

#include "backends/cuda/device/prelude.cuh"

namespace kernels {

DEVICE constexpr int clamped(int value, int low, int high) { return value < low ? low : value > high ? high : value; }
DEVICE constexpr int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

/// The shuffle tells the compiler that the whole warp agrees.
DEVICE int warp_number() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

DEVICE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

/// Two elements in a word, the first in its lower half.
DEVICE u32 pack_pair(float first, float second) {
  u32 pair;
  if constexpr (kIsBf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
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

/// Starts to copy 4, 8 or 16 bytes into shared memory, or to write zeros there.
template <int kBytes = 16>
DEVICE void copy_async(u32 to, const void* from, bool is_present = true) {
  const int present_bytes = is_present ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present_bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes), "r"(present_bytes)
                 : "memory");
  }
}

/// The same for 1, 2, 4 or 8 elements at `from[offset]`, which need not exist unless they are present.
template <int kCount>
DEVICE void copy_elements(u32 to, const u16* from, i64 offset, bool is_present) {
  if constexpr (kCount == 1) {
    const u16 element = is_present ? from[offset] : 0;
    asm volatile("st.shared.b16 [%0], %1;" ::"r"(to), "h"(element) : "memory");
  } else {
    copy_async<2 * kCount>(to, from + offset, is_present);
  }
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `kPending` of this thread's committed groups are still on their way.
template <int kPending>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

DEVICE void store_shared_floats(u32 to, const float* values) {
  asm volatile("st.shared.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(to), "f"(values[0]), "f"(values[1]), "f"(values[2]),
               "f"(values[3])
               : "memory");
}

DEVICE Pack<float, 4> load_shared_floats(u32 from) {
  Pack<float, 4> values;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(values[0]), "=f"(values[1]), "=f"(values[2]), "=f"(values[3])
               : "r"(from)
               : "memory");
  return values;
}

/// Four matrices of 8 by 8. Lanes 8i to 8i+7 give the addresses of the rows of matrix i.
DEVICE void load_matrices(u32 (&matrices)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row)
               : "memory");
}

DEVICE void load_matrices_transposed(u32 (&matrices)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row)
               : "memory");
}

#define MULTIPLY_16X8(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/// Adds the product of 16 rows and 8 columns, 16 deep, to four sums a thread.
DEVICE void multiply_halves(float* sums, const u32 (&a)[4], const u32* b) {
  if constexpr (kIsBf16) {
    MULTIPLY_16X8("bf16");
  } else {
    MULTIPLY_16X8("f16");
  }
}

// For bytes, each element is a pair.
#if defined(INTEGER_TYPES)
DEVICE void multiply_16x8(int* sums, const u32 (&a)[4], const u32* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32." INTEGER_TYPES
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#elif defined(FP8_TYPES) && (__CUDA_ARCH__ == 890 || __CUDA_ARCH__ > 900)
DEVICE void multiply_16x8(float* sums, const u32 (&a)[4], const u32* b) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32." FP8_TYPES
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#elif defined(FP8_TYPES)
/// The even or the odd bytes of a word, as two f16. E5M2 is the top of an f16; E4M3 has a bit less of exponent.
template <bool kIsE5M2>
DEVICE u32 as_halves(u32 bytes, int parity) {
  const u32 tops = (parity == 0 ? bytes << 8 : bytes) & 0xff00ff00;
  if constexpr (kIsE5M2) return tops;
  const u32 magnitudes = (tops & 0x7f007f00) >> 1;
  const u32 nans = (magnitudes + 0x00800080) & 0x40004000;
  u32 halves = (tops & 0x80008000) | magnitudes | nans;
  asm("mul.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(0x5c005c00));  // By 256.
  return halves;
}

/// Ampere has no FP8, and Hopper has it only for whole warpgroups.
DEVICE void multiply_16x8(float* sums, const u32 (&a)[4], const u32* b) {
  FOR_EACH(parity, 2) {
    u32 left[4];
    u32 right[2];
    FOR_EACH(i, 4) left[i] = as_halves<kImagesAreE5M2>(a[i], parity);
    FOR_EACH(i, 2) right[i] = as_halves<kWeightsAreE5M2>(b[i], parity);
    multiply_halves(sums, left, right);
  }
}
#else
DEVICE void multiply_16x8(float* sums, const u32 (&a)[4], const u32* b) { multiply_halves(sums, a, b); }
#endif

/// The same for 16 columns and eight sums.
template <class Sum>
DEVICE void multiply_16x16(Sum* sums, const u32 (&a)[4], const u32 (&b)[4]) {
  multiply_16x8(sums, a, b);
  multiply_16x8(sums + 4, a, b + 2);
}

}  // namespace kernels
