// The MMAs of `tma_mainloop.cuh`: how a warpgroup multiplies one stage. `Instruction::issue` is a wgmma of 64 rows,
// which the host writes out, since it names each accumulator. `a` and `b` are addresses in shared memory.
#pragma once

#include "backends/cuda/kernels/device/gemm/shape.cuh"
#include "backends/cuda/kernels/device/gemm/tf32.cuh"
#include "backends/cuda/kernels/device/hopper.cuh"

namespace kernels {

/// Where TMA has put the 16 bytes that would be at `address`.
template <int kRowBytes>
DEVICE u32 swizzled(u32 address) {
  return address ^ (address >> 3 & (kRowBytes - 16));
}

/// Both operands come straight from shared memory, as their loaders describe them.
template <class Instruction>
struct WarpgroupMma {
  /// `multiply` returns with one group of wgmmas still running, and overwrites the sums at the first step.
  static constexpr bool kIsAsync = true;

  template <class Tile, class A, class B, class Sum, int kSlabs, int kCount>
  static DEVICE void multiply(Sum (&sums)[kSlabs][kCount], u64 left, u64 right, bool is_first) {
    wgmma_fence();
    FOR_EACH(tap, Tile::kTaps) FOR_EACH(k, Tile::kMmasPerTap) FOR_EACH(slab, kSlabs) {
      Instruction::issue(sums[slab], advanced(left, Tile::slab_bytes(slab) + A::offset(tap, k)),
                         advanced(right, B::offset(tap, k)), tap > 0 || k > 0 || !is_first);
    }
    wgmma_commit();
  }
};

/// A is in registers, and B is `kMmas` steps of packed weights for one `Tile`. It has finished when it returns:
/// the assembler serialises wgmmas whose registers are still being read when a loop goes round.
template <class Instruction>
struct RegisterWarpgroupMma {
  template <class Tile, int kCount, int kMmas>
  static DEVICE void multiply(float (&sums)[kCount], u32 (&a)[kMmas][4], u32 b, bool adds) {
    constexpr int kRowMmas = Tile::kRowBytes / kMmaBytes;
    const u64 right = describe_matrix<Tile::kRowBytes>(b);
    FOR_EACH(k, kMmas) FOR_EACH(i, 4) asm volatile("" : "+r"(a[k][i])::"memory");
    wgmma_fence();
    FOR_EACH(k, kMmas) {
      const int offset = k / kRowMmas * Tile::kN * Tile::kRowBytes + k % kRowMmas * kMmaBytes;
      Instruction::issue(sums, a[k], advanced(right, offset), adds || k > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums);
  }
};

/// FP32 as three TF32 products: see `tf32.cuh`. A is split in registers, and B was split when it was packed.
template <class Instruction, bool kBIsScaled>
struct SplitWarpgroupMma {
  /// `multiply` has finished when it returns, and always adds to the sums.
  static constexpr bool kIsAsync = false;

  template <class Tile, class A, class B, int kSlabs, int kCount>
  static DEVICE void multiply(float (&sums)[kSlabs][kCount], u32 a, u32 b) {
    constexpr int kMmas = Tile::kMmasPerTap;
    const u64 right = B::describe(b);
    const u32 lane_address = a + (threadIdx.x / 32 % 4 * 16 + threadIdx.x % 16) * Tile::kRowBytes + (threadIdx.x & 16);
    FOR_EACH(tap, Tile::kTaps) FOR_EACH(slab, kSlabs) {
      u32 whole[kMmas][4];
      FOR_EACH(k, kMmas) {
        load_matrices(whole[k],
                      swizzled<Tile::kRowBytes>(lane_address + slab * 64 * Tile::kRowBytes + A::offset(tap, k)));
      }
      SplitRows<kMmas, kBIsScaled> rows(whole);
      FOR_EACH(k, kMmas) FOR_EACH(i, 4) asm volatile("" : "+r"(rows.high[k][i]), "+r"(rows.low[k][i])::"memory");
      float part[kCount];
      wgmma_fence();
      FOR_EACH(k, kMmas) {
        Instruction::issue(part, rows.low[k], advanced(right, B::offset(tap, k)), k > 0);
        Instruction::issue(part, rows.high[k], advanced(right, B::offset(tap, k, /*part=*/1)), true);
      }
      FOR_EACH(k, kMmas) Instruction::issue(part, rows.high[k], advanced(right, B::offset(tap, k)), true);
      wgmma_commit();
      wgmma_wait<0>();
      pin(part);
      rows.promote(sums[slab], part);
    }
  }
};

}  // namespace kernels
