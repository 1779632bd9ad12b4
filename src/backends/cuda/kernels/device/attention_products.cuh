// The two products of attention, and the layout in shared memory that they read: with Hopper's wgmma if `USES_WGMMA`,
// and otherwise with mma.sync. Both leave a warp the same elements, so all that lies between them is shared.
#pragma once

#include "backends/cuda/kernels/device/hopper.cuh"
#include "backends/cuda/kernels/device/warp.cuh"

namespace kernels {

/// Rows are padded with zeros to a multiple of this many elements.
constexpr int kPanel = USES_WGMMA ? 64 : 16;
constexpr int kBlockQueries = kQueryWarps * kSlabs * 16;
constexpr int kStepKeys = kKeyWarps * kWarpKeys;
constexpr int kHeadSteps = divide_up(kHeadSize, 16);
constexpr int kValueSteps = divide_up(kValueSize, kPanel) * kPanel / 16;

/// Rows of `kSize` elements, as vectors of eight. For wgmma they are cut into panels and swizzled; otherwise each is a
/// vector longer than it need be. Either way eight rows are spread over all the banks.
template <int kRows, int kSize>
struct SharedRows {
  static constexpr int kVectors = divide_up(kSize, kPanel) * kPanel / 8;
  Pack<u32, 4> vectors[kRows * (USES_WGMMA ? kVectors : kVectors + 1)];

  DEVICE u32 address(u32 row, u32 vector) const {
    const u32 place = USES_WGMMA ? (vector / 8 * kRows + row) * 8 + (vector ^ row) % 8 : row * (kVectors + 1) + vector;
    return shared_address(this) + place * 16;
  }

  /// Rows from `count` on become zeros.
  DEVICE void fetch(const u16* first, i64 stride, int count) {
    constexpr int kPieces = 8 * kVectors / kVector;
    constexpr bool kKeepsPlace = kThreads % kPieces == 0;
#pragma unroll(kVector == 8 ? 32 : 2)
    for (int i = 0; i < divide_up(kRows * kPieces, kThreads); ++i) {
      const u32 piece = kKeepsPlace ? threadIdx.x : i * kThreads + threadIdx.x;
      const int row = piece / kPieces + (kKeepsPlace ? i * (kThreads / kPieces) : 0);
      const u32 place = piece % kPieces * kVector;
      if ((i + 1) * kThreads > kRows * kPieces && row >= kRows) break;
      copy_elements<kVector>(address(row, place / 8) + place % 8 * 2, first, row * stride + place,
                             row < count && place < kSize);
    }
  }
};

using Queries = SharedRows<kBlockQueries, kHeadSize>;
using Keys = SharedRows<kStepKeys, kHeadSize>;
using Values = SharedRows<kStepKeys, kValueSize>;
using Scores = float[kSlabs][kWarpKeys / 2];
using Sums = float[kSlabs][8 * kValueSteps];

/// The weights of 16 keys, as the left operand of a product.
DEVICE void pack_weights(u32 (&packed)[4], const float* slab, int step) {
  FOR_EACH(i, 4) packed[i] = pack_pair(slab[8 * step + 2 * i], slab[8 * step + 2 * i + 1]);
}

#if USES_WGMMA

struct Products {
  int first_row;  ///< The warp's, within the block.
  int first_key;  ///< The warp's, within a step.

  /// The first row of the warps that must multiply together.
  DEVICE int team_row() const { return first_row & ~63; }

  static DEVICE void publish_operands() {
    publish_shared_writes();
    __syncthreads();
  }

  DEVICE void take_queries(const Queries& /*shared*/) {}

  DEVICE void score(Scores& scores, const Queries& queries, const Keys& keys) const {
    const u64 left = describe_matrix<128>(shared_address(&queries) + team_row() * 128);
    const u64 right = describe_matrix<128>(shared_address(&keys) + first_key * 128);
    begin_products();
    FOR_EACH(step, kHeadSteps) {
      multiply(scores[0], advanced(left, step / 4 * kBlockQueries * 128 + step % 4 * 32),
               advanced(right, step / 4 * kStepKeys * 128 + step % 4 * 32), step > 0);
    }
    commit_products();
    wait_for_products<0>();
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
    begin_products();
    FOR_EACH(step, kWarpKeys / 16) FOR_EACH(panel, kValueSteps / 4) {
      multiply_across(sums[0] + 32 * panel, packed[step], advanced(right, (panel * kStepKeys + step * 16) * 128), true);
    }
    commit_products();
    wait_for_products<0>();
    pin(sums[0]);
  }
};

#else

struct Products {
  int first_row;
  int first_key;
  u32 queries[kSlabs][kHeadSteps][4];

  DEVICE int team_row() const { return first_row; }

  static DEVICE void publish_operands() { __syncthreads(); }

  DEVICE void take_queries(const Queries& shared) {
    const int lane = threadIdx.x % 32;
    FOR_EACH(slab, kSlabs) FOR_EACH(step, kHeadSteps) {
      load_matrices(queries[slab][step], shared.address(first_row + slab * 16 + lane % 16, 2 * step + lane / 16));
    }
  }

  DEVICE void score(Scores& scores, const Queries& /*shared*/, const Keys& keys) const {
    const int lane = threadIdx.x % 32;
    FOR_EACH(slab, kSlabs) FOR_EACH(i, kWarpKeys / 2) scores[slab][i] = 0;
    FOR_EACH(step, kHeadSteps) FOR_EACH(pair, kWarpKeys / 16) {
      u32 fragment[4];
      load_matrices(fragment, keys.address(first_key + pair * 16 + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
      FOR_EACH(slab, kSlabs) multiply_16x16(scores[slab] + 8 * pair, queries[slab][step], fragment);
    }
  }

  DEVICE void gather(Sums& sums, const Scores& weights, const Values& values) const {
    const int lane = threadIdx.x % 32;
    FOR_EACH(step, kWarpKeys / 16) {
      u32 packed[kSlabs][4];
      FOR_EACH(slab, kSlabs) pack_weights(packed[slab], weights[slab], step);
      FOR_EACH(pair, kValueSteps) {
        u32 fragment[4];
        load_matrices_transposed(fragment, values.address(first_key + step * 16 + lane % 16, 2 * pair + lane / 16));
        FOR_EACH(slab, kSlabs) multiply_16x16(sums[slab] + 8 * pair, packed[slab], fragment);
      }
    }
  }
};

#endif

}  // namespace kernels
