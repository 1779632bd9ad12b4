// Attention without a matrix of scores in memory: keys pass through shared memory a step at a time, and each query
// keeps a running maximum, total and weighted sum of values.
//
// A block takes `kBlockQueries` queries of one head, and one of `kValueSlices` slices of the values' columns. Its warps
// are `kQueryWarps` down the queries, `kMTiles` m_tiles of 16 each, by `kKeyWarps` across a step's keys, `kWarpKeys`
// each. Dividing the keys gives short problems enough warps; the parts are merged at the end. Operands are read in
// place, through their strides.
//
// Where there are too few blocks for the GPU, as in decoding, the grid's second axis splits the keys too (split-KV),
// and `attention_merge.cuh` makes the result.
#pragma once

#include "backends/cuda/kernels/device/attention_gemms.cuh"
#include "backends/cuda/kernels/device/attention_parts.cuh"

namespace kernels {

/// Without a mask, a positive scale is folded into the exponent.
constexpr bool kScalesFirst = kHasMask || !(kScale > 0);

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

struct KeySplit {
  float* parts;
  alignas(8) int steps;  ///< Of each block.
};

struct GridPlace {
  u32 tile;   ///< Of queries.
  u32 slice;  ///< Among those of all heads and sequences.
};

/// Blocks start in the order of their numbers. When attention is causal the last queries have the most keys, so in each
/// band of slices they start first, and the kernel ends on short blocks. A band's keys and values stay in L2.
DEVICE GridPlace place_in_grid(u32 tiles) {
  if constexpr (!kIsCausal) return {blockIdx.x % tiles, blockIdx.x / tiles};
  constexpr u32 kBandSlices = 8;
  const u32 slices = gridDim.x / tiles;
  const u32 last_band = max(slices / kBandSlices, 1u) - 1;  // It takes the remainder too.
  const u32 band = min(blockIdx.x / tiles / kBandSlices, last_band);
  const u32 first = band * kBandSlices;
  const u32 width = band == last_band ? slices - first : kBandSlices;
  const u32 within = blockIdx.x - first * tiles;
  return {tiles - 1 - within / width, first + within % width};
}

/// The part of the problem that a block has.
struct Block {
  int batch;
  int head;
  int first_query;
  int first_column;
  int first_key = 0;
  int steps;

  DEVICE Block(const Sizes& sizes, const KeySplit& split) {
    const u32 tiles = divide_up(sizes.queries, kBlockQueries);
    const auto [tile, slice] = place_in_grid(tiles);
    first_query = tile * kBlockQueries;
    first_column = slice % kValueSlices * kSliceSize;
    head = slice / kValueSlices % sizes.heads;
    batch = slice / kValueSlices / sizes.heads;
    steps = divide_up(max(keys_seen_by(first_query + kBlockQueries - 1, sizes), 0), kStepKeys);
    if constexpr (kMaySplit) {
      first_key = blockIdx.y * split.steps * kStepKeys;
      steps = min(steps - int(blockIdx.y) * split.steps, split.steps);
    }
  }

  DEVICE int columns() const {
    return kValueSize % kSliceSize == 0 ? kSliceSize : min(kSliceSize, kValueSize - first_column);
  }
};

/// A warp's queries, and what it has gathered for them.
struct Warp {
  int first_row;  ///< Within the block.
  int key_warp;
  Sums sums = {};
  OnlineSoftmax softmax[kMTiles];

  DEVICE explicit Warp(int number) : first_row(number % kQueryWarps * kMTiles * 16), key_warp(number / kQueryWarps) {}

  /// Turns products into weights, and rescales what was gathered under a smaller maximum.
  DEVICE void exponentiate(Scores& scores, const Masks& head, const Sizes& sizes, const Block& block, int first_key) {
    FOR_EACH(slab, kMTiles) {
      const int first_query = block.first_query + first_row + 16 * slab;
      if constexpr (kScalesFirst) scale_and_mask(scores[slab], head, first_query, first_key, sizes);
      hide_unseen(scores[slab], first_query, first_key, sizes);
      softmax[slab].exponentiate(scores[slab], kScalesFirst ? 1 : kScale, first_key - block.first_key < kStepKeys);
      softmax[slab].rescale(sums[slab]);
    }
  }

  DEVICE void store_part(SharedMemory& shared) {
    const int lane = threadIdx.x % 32;
    FOR_EACH(slab, kMTiles) FOR_EACH(row, 2) {
      auto* part =
          reinterpret_cast<Pack<float, 2>*>(shared.parts[key_warp][first_row + 16 * slab + 8 * row + lane / 4]);
      FOR_EACH(i, 2 * kValueSteps) {
        part[4 * i + lane % 4] = {at(sums[slab], row, 2 * i), at(sums[slab], row, 2 * i + 1)};
      }
      const float total = softmax[slab].total(row);
      if (lane % 4 == 0) part[8 * kValueSteps] = {softmax[slab].maxima[row], total};
    }
  }
};

DEVICE void write_result(ResultVector* result, const KeySplit& split, const SharedMemory& shared, const Sizes& sizes,
                         const Block& block) {
  constexpr int kVectors = kSliceSize / 8;
  const i64 first_row = ((i64)block.batch * sizes.queries) * sizes.heads + block.head * sizes.result_head_stride +
                        block.first_query * sizes.result_query_stride;
  FOR_EACH(i, divide_up(kBlockQueries * kVectors, kThreads)) {
    const int query = (i * kThreads + threadIdx.x) / kVectors;
    const int vector = (i * kThreads + threadIdx.x) % kVectors;
    if (query < min(kBlockQueries, sizes.queries - block.first_query) && 8 * vector < block.columns()) {
      const auto merged = PartVector::merge<kKeyWarps, 16 * kValueSteps, sizeof(shared.parts[0]) / sizeof(float)>(
          shared.parts[0][query], kKeyWarps, vector);
      const i64 row = first_row + query * sizes.result_query_stride;
      if (kMaySplit && gridDim.y > 1) {
        merged.store_split(split.parts + (row * gridDim.y + blockIdx.y) * kSplitFloats,
                           block.first_column / 8 + vector);
      } else {
        result[row * (kValueSize / 8) + block.first_column / 8 + vector] = merged.normalised(sizes);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    KERNEL_NAME(const u16* q, const u16* k, const u16* v, const Masks masks, ResultVector* result, const KeySplit split,
                const Sizes sizes) {
  extern __shared__ __align__(1024) char memory[];
  SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
  const Block block(sizes, split);
  const int key_head = block.head / (sizes.heads / sizes.key_heads);
  q += block.batch * sizes.q_batch_stride + block.first_query * sizes.q_row_stride + block.head * sizes.q_head_stride;
  k += block.batch * sizes.k_batch_stride + key_head * sizes.k_head_stride;
  v += block.batch * sizes.v_batch_stride + key_head * sizes.v_head_stride + block.first_column * kHalves;
  const Masks head = masks.of_head(block.batch, block.head, sizes);
  const auto fetch_step = [&](int step) {
    const int key = block.first_key + step * kStepKeys;
    if (step < block.steps) {
      shared.operands.keys[step % kStages].fetch(k + key * sizes.k_row_stride, sizes.k_row_stride, sizes.keys - key);
      shared.operands.values[step % kStages].fetch(v + key * sizes.v_row_stride, sizes.v_row_stride, sizes.keys - key,
                                                   block.columns());
    }
    commit_copies();
  };
  Warp warp(warp_number());
  Products products{warp.first_row, warp.key_warp * kWarpKeys};
  grid_dependency_wait();
  release_dependents();

  if (block.steps > 0) shared.operands.queries.fetch(q, sizes.q_row_stride, sizes.queries - block.first_query);
  FOR_EACH(step, kStages) fetch_step(step);
#pragma unroll 1
  for (int step = 0; step < block.steps; ++step) {
    wait_for_copies<kStages - 1>();
    Products::publish_operands();
    if (step == 0) products.take_queries(shared.operands.queries);
    const int first_key = block.first_key + step * kStepKeys + warp.key_warp * kWarpKeys;
    const int queries = sizes.queries - block.first_query;
    if (first_key < sizes.keys && products.first_mma_row() < queries) {
      Scores scores;
      products.score(scores, shared.operands.queries, shared.operands.keys[step % kStages]);
      if (warp.first_row < queries) warp.exponentiate(scores, head, sizes, block, first_key);
      products.gather(warp.sums, scores, shared.operands.values[step % kStages]);
    }
    if (step + kStages < block.steps) __syncthreads();
    fetch_step(step + kStages);
  }
  __syncthreads();
  warp.store_part(shared);
  __syncthreads();
  write_result(result, split, shared, sizes, block);
}

}  // namespace kernels
