// Ampere's instructions for shared memory, one function each: asynchronous copies (cp.async), which older GPUs make
// through registers, and ldmatrix, which Turing has too. Shared memory is named by 32-bit addresses.
#pragma once

#include "backends/cuda/device/prelude.cuh"

// Pascal's kernels take their parameters without it.
#if __CUDA_ARCH__ < 700
#undef __grid_constant__
#define __grid_constant__
#endif

namespace kernels {

DEVICE constexpr int clamped(int value, int low, int high) { return value < low ? low : value > high ? high : value; }
DEVICE constexpr int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

/// The shuffle tells the compiler that the whole warp agrees.
DEVICE int warp_number() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

/// The rest of the life of a warp that only holds registers: see `kernels/ballast.h`.
DEVICE void idle_as_ballast() { grid_dependency_wait(); }

DEVICE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

constexpr bool kHasAsyncCopies = __CUDA_ARCH__ >= 800;

/// 1, 2, 4, 8 or 16 bytes on their way from global to shared memory through registers.
template <int kBytes>
struct StagedCopy {
  Pack < u32, kBytes<4 ? 1 : kBytes / 4> words;

  /// `from` need not exist unless it is present. What is absent becomes zeros.
  DEVICE void fetch(const void* from, bool is_present = true) {
    words = {};
    if (!is_present) return;
    if constexpr (kBytes == 1) {
      words[0] = *static_cast<const u8*>(from);
    } else if constexpr (kBytes == 2) {
      words[0] = *static_cast<const u16*>(from);
    } else {
      words = *static_cast<const decltype(words)*>(from);
    }
  }

  DEVICE void store(u32 to) const {
    if constexpr (kBytes <= 4) {
      asm volatile("st.shared.b%2 [%0], %1;" ::"r"(to), "r"(words[0]), "n"(8 * kBytes) : "memory");
    } else if constexpr (kBytes == 8) {
      asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(words[0]), "r"(words[1]) : "memory");
    } else {
      asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                   "r"(words[3])
                   : "memory");
    }
  }
};

/// Starts to copy 1, 2, 4, 8 or 16 bytes into shared memory, or to write zeros there. `from` need not exist unless it
/// is present. Where cp.async is lacking, or takes no piece so small, the copy is done on return.
template <int kBytes = 16>
DEVICE void copy_async(u32 to, const void* from, bool is_present = true) {
  const int present_bytes = is_present ? kBytes : 0;
  if constexpr (!kHasAsyncCopies || kBytes < 4) {
    StagedCopy<kBytes> copy;
    copy.fetch(from, is_present);
    copy.store(to);
  } else if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present_bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes), "r"(present_bytes)
                 : "memory");
  }
}

DEVICE void commit_copies() {
  if constexpr (kHasAsyncCopies) asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits until at most `kPending` of this thread's committed groups are still on their way.
template <int kPending>
DEVICE void wait_for_copies() {
  if constexpr (kHasAsyncCopies) asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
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

}  // namespace kernels
