// The two GEMMs of attention, and the layout in shared memory that they read: with Hopper's wgmma if `USES_WGMMA`, with
// mma.sync on TF32 if `USES_TF32`, and otherwise with mma.sync on 16-bit floats. All leave a warp the same elements, so
// what lies between the GEMMs is shared.
#pragma once

#include "backends/cuda/kernels/device/attention_softmax.cuh"
#include "backends/cuda/kernels/device/hopper.cuh"
#include "backends/cuda/kernels/device/tf32_fragments.cuh"

namespace kernels {

/// Operands are addressed and copied in halves of 16 bits, of which an element has this many.
constexpr int kHalves = USES_TF32 ? 2 : 1;
/// Rows are padded with zeros to a multiple of this many elements.
constexpr int kPanel = USES_WGMMA ? 64 : 16;
constexpr int kBlockQueries = kQueryWarps * kMTiles * 16;
constexpr int kStepKeys = kKeyWarps * kWarpKeys;
constexpr int kHeadSteps = divide_up(kHeadSize, 16);
constexpr int kValueSteps = divide_up(kSliceSize, kPanel) * kPanel / 16;

/// Rows of `kSize` elements, as vectors of 16 bytes. For wgmma they are cut into panels and swizzled; otherwise each is
/// a vector longer than it need be. Either way eight rows are spread over all the banks.
template <int kRows, int kSize>
struct SharedRows {
  static constexpr int kVectors = divide_up(kSize, kPanel) * kPanel * kHalves / 8;
  Pack<u32, 4> vectors[kRows * (USES_WGMMA ? kVectors : kVectors + 1)];

  DEVICE u32 address(u32 row, u32 vector) const {
    const u32 place = USES_WGMMA ? (vector / 8 * kRows + row) * 8 + (vector ^ row) % 8 : row * (kVectors + 1) + vector;
    return shared_address(this) + place * 16;
  }

  /// Rows from `count` on become zeros, and so do columns from `columns` on.
  DEVICE void fetch(const u16* first, i64 stride, int count, int columns = kSize) {
    constexpr int kPieces = 8 * kVectors / kVector;
    constexpr bool kKeepsPlace = kThreads % kPieces == 0;
#pragma unroll(kVector == 8 ? 32 : 2)
    for (int i = 0; i < divide_up(kRows * kPieces, kThreads); ++i) {
      const u32 piece = kKeepsPlace ? threadIdx.x : i * kThreads + threadIdx.x;
      const int row = piece / kPieces + (kKeepsPlace ? i * (kThreads / kPieces) : 0);
      const u32 place = piece % kPieces * kVector;
      if ((i + 1) * kThreads > kRows * kPieces && row >= kRows) break;
      copy_elements<kVector>(address(row, place / 8) + place % 8 * 2, first, row * stride + place,
                             row < count && place < columns * kHalves);
    }
  }
};

using Queries = SharedRows<kBlockQueries, kHeadSize>;
using Keys = SharedRows<kStepKeys, kHeadSize>;
using Values = SharedRows<kStepKeys, kSliceSize>;
using Scores = float[kMTiles][kWarpKeys / 2];
using Sums = float[kMTiles][8 * kValueSteps];

#if USES_WGMMA

struct Products {
  int first_row;  ///< The warp's, within the block.
  int first_key;  ///< The warp's, within a step.

  /// The first row of the warps that must multiply together.
  DEVICE int first_mma_row() const { return first_row & ~63; }

  static DEVICE void publish_operands() {
    publish_shared_writes();
    __syncthreads();
  }

  DEVICE void take_queries(const Queries& /*shared*/) {}

  DEVICE void score(Scores& scores, const Queries& queries, const Keys& keys) const {
    const u64 left = describe_matrix<128>(shared_address(&queries) + first_mma_row() * 128);
    const u64 right = describe_matrix<128>(shared_address(&keys) + first_key * 128);
    wgmma_fence();
    FOR_EACH(step, kHeadSteps) {
      multiply(scores[0], advanced(left, step / 4 * kBlockQueries * 128 + step % 4 * 32),
               advanced(right, step / 4 * kStepKeys * 128 + step % 4 * 32), step > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(scores[0]);
  }

  DEVICE void gather(Sums& sums, const Scores& weights, const Values& values) const {
    const u64 right = describe_matrix<128>(shared_address(&values) + first_key * 128);
    u32 packed[kWarpKeys / 16][4];
    FOR_EACH(step, kWarpKeys / 16) {
      pack_weights(packed[step], weights[0], step);
      FOR_EACH(i, 4) asm volatile("" : "+r"(packed[step][i]));
    }
    pin(sums[0]);
    wgmma_fence();
    FOR_EACH(step, kWarpKeys / 16) FOR_EACH(panel, kValueSteps / 4) {
      multiply_across(sums[0] + 32 * panel, packed[step], advanced(right, (panel * kStepKeys + step * 16) * 128), true);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums[0]);
  }
};

#elif USES_TF32

struct Products {
  int first_row;
  int first_key;

  DEVICE int first_mma_row() const { return first_row; }

  static DEVICE void publish_operands() { __syncthreads(); }

  DEVICE void take_queries(const Queries& /*shared*/) {}

  DEVICE void score(Scores& scores, const Queries& queries, const Keys& keys) const {
    const int lane = threadIdx.x % 32;
    FOR_EACH(slab, kMTiles) FOR_EACH(i, kWarpKeys / 2) scores[slab][i] = 0;
#pragma unroll 2
    for (int step = 0; step < kHeadSize / 8; ++step) {
      u32 words[4];
      Fragment<4> left[kMTiles];
      FOR_EACH(slab, kMTiles) {
        load_matrices(words, queries.address(first_row + slab * 16 + lane % 16, 2 * step + lane / 16));
        FOR_EACH(i, 4) left[slab].set(i, words[i]);
      }
      FOR_EACH(pair, kWarpKeys / 16) {
        load_matrices(words, keys.address(first_key + pair * 16 + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
        FOR_EACH(half, 2) {
          Fragment<2> right;
          FOR_EACH(i, 2) right.set(i, words[2 * half + i]);
          FOR_EACH(slab, kMTiles) multiply_fragments(scores[slab] + 8 * pair + 4 * half, left[slab], right);
        }
      }
    }
  }

  /// A thread has the weights of two neighbouring keys, where the MMA expects them four apart. So the values are read
  /// in that order too.
  DEVICE void gather(Sums& sums, const Scores& weights, const Values& values) const {
    constexpr int kPitch = 4 * (Values::kVectors + 1);
    const int lane = threadIdx.x % 32;
    const u32* const words = reinterpret_cast<const u32*>(&values) + (first_key + lane % 4 * 2) * kPitch + lane / 4;
    FOR_EACH(step, kWarpKeys / 8) {
      Fragment<4> left[kMTiles];
      FOR_EACH(slab, kMTiles)
      FOR_EACH(i, 4) left[slab].set(i, __float_as_uint(weights[slab][4 * step + i % 2 * 2 + i / 2]));
      FOR_EACH(group, kSliceSize / 8) {
        Fragment<2> right;
        FOR_EACH(i, 2) right.set(i, words[(8 * step + i) * kPitch + 8 * group]);
        FOR_EACH(slab, kMTiles) multiply_fragments(sums[slab] + 4 * group, left[slab], right);
      }
    }
  }
};

#else

struct Products {
  int first_row;
  int first_key;
  u32 queries[kMTiles][kHeadSteps][4];

  DEVICE int first_mma_row() const { return first_row; }

  static DEVICE void publish_operands() { __syncthreads(); }

  DEVICE void take_queries(const Queries& shared) {
    const int lane = threadIdx.x % 32;
    FOR_EACH(slab, kMTiles) FOR_EACH(step, kHeadSteps) {
      load_matrices(queries[slab][step], shared.address(first_row + slab * 16 + lane % 16, 2 * step + lane / 16));
    }
  }

  DEVICE void score(Scores& scores, const Queries& /*shared*/, const Keys& keys) const {
    const int lane = threadIdx.x % 32;
    FOR_EACH(slab, kMTiles) FOR_EACH(i, kWarpKeys / 2) scores[slab][i] = 0;
    FOR_EACH(step, kHeadSteps) FOR_EACH(pair, kWarpKeys / 16) {
      u32 fragment[4];
      load_matrices(fragment, keys.address(first_key + pair * 16 + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
      FOR_EACH(slab, kMTiles) multiply_16x16(scores[slab] + 8 * pair, queries[slab][step], fragment);
    }
  }

  DEVICE void gather(Sums& sums, const Scores& weights, const Values& values) const {
    const int lane = threadIdx.x % 32;
    FOR_EACH(step, kWarpKeys / 16) {
      u32 packed[kMTiles][4];
      FOR_EACH(slab, kMTiles) pack_weights(packed[slab], weights[slab], step);
      FOR_EACH(pair, kValueSteps) {
        u32 fragment[4];
        load_matrices_transposed(fragment, values.address(first_key + step * 16 + lane % 16, 2 * pair + lane / 16));
        FOR_EACH(slab, kMTiles) multiply_16x16(sums[slab] + 8 * pair, packed[slab], fragment);
      }
    }
  }
};

#endif

}  // namespace kernels
