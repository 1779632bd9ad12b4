// Attention without a matrix of scores in memory: keys pass through shared memory a step at a time, and each query
// keeps a running maximum, total and weighted sum of values.
//
// A block takes `kBlockQueries` queries of one head. Its warps are `kQueryWarps` down the queries, `kSlabs` slabs of 16
// each, by `kKeyWarps` across a step's keys, `kWarpKeys` each. Dividing the keys gives short problems enough warps; the
// parts are merged at the end. Operands are read in place, through their strides.
#pragma once

#include "backends/cuda/kernels/device/attention_products.cuh"

namespace kernels {

constexpr float kLog2OfE = 1.44269504f;
#define MINUS_INFINITY __uint_as_float(0xff800000u)

// Without a mask, a positive scale is folded into the exponent. A mask may hold the lowest finite float, which must
// stay finite, so there scores are kept in natural units.
constexpr bool kScalesFirst = kHasMask || !(kScale > 0);
constexpr float kExponentScale = kScalesFirst ? kLog2OfE : kScale * kLog2OfE;

union SharedMemory {
  struct {
    Queries queries;
    Keys keys[kStages];
    Values values[kStages];
  } operands;
  /// What each column of warps has for each query: its sums, and in the padding after them its maximum and total.
  float parts[kKeyWarps][kBlockQueries][16 * kValueSteps + 8];
};
static_assert(sizeof(SharedMemory) <= kSharedBytes, "the host sizes shared memory");

DEVICE float exp2_fast(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// What to subtract from scores whose maximum is that. Minus infinity would make NaNs of a row that is all masked.
DEVICE float shift_for(float maximum) { return maximum == MINUS_INFINITY ? 0.0f : maximum; }

DEVICE float weight_of(float score, float shift) {
  return exp2_fast(kScalesFirst ? (score - shift) * kExponentScale
                                : fmaf(score, kExponentScale, -shift * kExponentScale));
}

DEVICE float mask_value(float value) { return value; }
DEVICE float mask_value(u16 value) { return widened(value); }

/// The part of the problem that a block has.
struct Block {
  int batch;
  int head;
  int first_query;
  int steps;

  DEVICE explicit Block(const Sizes& sizes) {
    const u32 tiles = divide_up(sizes.queries, kBlockQueries);
    // The last queries have the most keys when attention is causal, so they start first.
    first_query = (tiles - 1 - blockIdx.x % tiles) * kBlockQueries;
    head = blockIdx.x / tiles % sizes.heads;
    batch = blockIdx.x / tiles / sizes.heads;
    const int seen = kIsCausal ? first_query + kBlockQueries + (sizes.keys - sizes.queries) : sizes.keys;
    steps = divide_up(clamped(seen, 0, sizes.keys), kStepKeys);
  }
};

/// A warp's queries, and what it has gathered for them. A thread has two rows of each slab.
struct Warp {
  int lane;
  int first_row;  ///< Within the block.
  int key_warp;
  Sums sums = {};
  float maxima[2 * kSlabs];
  float totals[2 * kSlabs] = {};  ///< This thread's share.

  DEVICE explicit Warp(int number)
      : lane(threadIdx.x % 32), first_row(number % kQueryWarps * kSlabs * 16), key_warp(number / kQueryWarps) {
    FOR_EACH(row, 2 * kSlabs) maxima[row] = MINUS_INFINITY;
  }

  DEVICE int block_row(int row) const { return first_row + row * 8 + lane / 4; }
  /// The `i`th of a row's elements in a slab's accumulators.
  static DEVICE float& at(float* slab, int row, int i) { return slab[i / 2 * 4 + row % 2 * 2 + i % 2]; }

  DEVICE void scale_and_mask(Scores& scores, const MaskElement* mask, const Sizes& sizes, const Block& block,
                             int first_key) const {
    FOR_EACH(row, 2 * kSlabs) FOR_EACH(i, kWarpKeys / 4) {
      float& score = at(scores[row / 2], row, i);
      score *= kScale;
      if constexpr (kHasMask) {
        const int query = min(block.first_query + block_row(row), sizes.queries - 1);
        const int key = min(first_key + i / 2 * 8 + lane % 4 * 2 + i % 2, sizes.keys - 1);
        score += mask_value(mask[query * sizes.mask_query_stride + key * sizes.mask_key_stride]);
      }
    }
  }

  /// Hides the keys past the last, and those of the future.
  DEVICE void hide_unseen(Scores& scores, const Sizes& sizes, const Block& block, int first_key) const {
    const int lead = kIsCausal ? block.first_query + sizes.keys - sizes.queries + 1 : 0;
    if (!kIsCausal && sizes.keys % kWarpKeys == 0) return;
    if (first_key + kWarpKeys <= (kIsCausal ? min(lead + first_row, sizes.keys) : sizes.keys)) return;
    FOR_EACH(row, 2 * kSlabs) {
      const int seen = (kIsCausal ? min(lead + block_row(row), sizes.keys) : sizes.keys) - first_key - lane % 4 * 2;
      FOR_EACH(i, kWarpKeys / 4) {
        if (i / 2 * 8 + i % 2 >= seen) at(scores[row / 2], row, i) = MINUS_INFINITY;
      }
    }
  }

  /// Turns scores into weights, and rescales what was gathered under a smaller maximum.
  DEVICE void exponentiate(Scores& scores) {
    FOR_EACH(row, 2 * kSlabs) {
      float maximum = maxima[row];
      FOR_EACH(i, kWarpKeys / 4) maximum = fmaxf(maximum, at(scores[row / 2], row, i));
      FOR_EACH(i, 2) maximum = fmaxf(maximum, __shfl_xor_sync(~0u, maximum, 1 << i));
      const float shift = shift_for(maximum);
      const float decay = exp2_fast((maxima[row] - shift) * kExponentScale);
      maxima[row] = maximum;
      totals[row] *= decay;
      FOR_EACH(i, 4 * kValueSteps) at(sums[row / 2], row, i) *= decay;
      FOR_EACH(i, kWarpKeys / 4) {
        float& score = at(scores[row / 2], row, i);
        score = weight_of(score, shift);
        totals[row] += score;
      }
    }
  }

  DEVICE void store_part(SharedMemory& shared) {
    FOR_EACH(row, 2 * kSlabs) {
      auto* part = reinterpret_cast<Pack<float, 2>*>(shared.parts[key_warp][block_row(row)]);
      FOR_EACH(i, 2 * kValueSteps)
      part[4 * i + lane % 4] = {at(sums[row / 2], row, 2 * i), at(sums[row / 2], row, 2 * i + 1)};
      FOR_EACH(i, 2) totals[row] += __shfl_xor_sync(~0u, totals[row], 1 << i);
      if (lane % 4 == 0) part[8 * kValueSteps] = {maxima[row], totals[row]};
    }
  }
};

/// Eight elements of the result for a row of the block.
DEVICE Pack<u32, 4> merge_parts(const SharedMemory& shared, int row, int vector) {
  float maximum = MINUS_INFINITY;
  FOR_EACH(part, kKeyWarps) maximum = fmaxf(maximum, shared.parts[part][row][16 * kValueSteps]);
  float total = 0;
  float sums[8] = {};
  FOR_EACH(part, kKeyWarps) {
    const float* from = shared.parts[part][row];
    const float weight = kKeyWarps == 1 ? 1 : exp2_fast((from[16 * kValueSteps] - shift_for(maximum)) * kExponentScale);
    total += weight * from[16 * kValueSteps + 1];
    const auto values = reinterpret_cast<const Pack<float, 8>*>(from)[vector];
    FOR_EACH(i, 8) sums[i] += weight * values[i];
  }
  const float inverse = total == 0 ? 0 : __fdividef(1, total);
  Pack<u32, 4> result;
  FOR_EACH(i, 4) result[i] = pack_pair(sums[2 * i] * inverse, sums[2 * i + 1] * inverse);
  return result;
}

DEVICE void write_result(Pack<u32, 4>* result, const SharedMemory& shared, const Sizes& sizes, const Block& block) {
  constexpr int kVectors = kValueSize / 8;
  result += (((i64)block.batch * sizes.queries + block.first_query) * sizes.heads + block.head) * kVectors;
  FOR_EACH(i, divide_up(kBlockQueries * kVectors, kThreads)) {
    const int row = (i * kThreads + threadIdx.x) / kVectors;
    const int vector = (i * kThreads + threadIdx.x) % kVectors;
    if (row < min(kBlockQueries, sizes.queries - block.first_query)) {
      result[(i64)row * sizes.heads * kVectors + vector] = merge_parts(shared, row, vector);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    KERNEL_NAME(const u16* q, const u16* k, const u16* v, const MaskElement* mask, Pack<u32, 4>* result,
                const Sizes sizes) {
  extern __shared__ __align__(1024) char memory[];
  SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
  const Block block(sizes);
  const int key_head = block.head / (sizes.heads / sizes.key_heads);
  q += block.batch * sizes.q_batch_stride + block.first_query * sizes.q_row_stride + block.head * sizes.q_head_stride;
  k += block.batch * sizes.k_batch_stride + key_head * sizes.k_head_stride;
  v += block.batch * sizes.v_batch_stride + key_head * sizes.v_head_stride;
  mask += block.batch * sizes.mask_batch_stride + block.head * sizes.mask_head_stride;
  const auto fetch_step = [&](int step) {
    const int key = step * kStepKeys;
    if (step < block.steps) {
      shared.operands.keys[step % kStages].fetch(k + key * sizes.k_row_stride, sizes.k_row_stride, sizes.keys - key);
      shared.operands.values[step % kStages].fetch(v + key * sizes.v_row_stride, sizes.v_row_stride, sizes.keys - key);
    }
    commit_copies();
  };
  Warp warp(warp_number());
  Products products{warp.first_row, warp.key_warp * kWarpKeys};
  await_producers();
  release_dependents();

  if (block.steps > 0) shared.operands.queries.fetch(q, sizes.q_row_stride, sizes.queries - block.first_query);
  FOR_EACH(step, kStages) fetch_step(step);
#pragma unroll 1
  for (int step = 0; step < block.steps; ++step) {
    wait_for_copies<kStages - 1>();
    Products::publish_operands();
    if (step == 0) products.take_queries(shared.operands.queries);
    const int first_key = step * kStepKeys + warp.key_warp * kWarpKeys;
    const int queries = sizes.queries - block.first_query;
    if (first_key < sizes.keys && products.team_row() < queries) {
      Scores scores;
      products.score(scores, shared.operands.queries, shared.operands.keys[step % kStages]);
      if (warp.first_row < queries) {
        if constexpr (kScalesFirst) warp.scale_and_mask(scores, mask, sizes, block, first_key);
        warp.hide_unseen(scores, sizes, block, first_key);
        warp.exponentiate(scores);
      }
      products.gather(warp.sums, scores, shared.operands.values[step % kStages]);
    }
    if (step + kStages < block.steps) __syncthreads();
    fetch_step(step + kStages);
  }
  __syncthreads();
  warp.store_part(shared);
  __syncthreads();
  write_result(result, shared, sizes, block);
}

}  // namespace kernels
