// Steps of a recurrence. A warp has one hidden unit, and takes `kRows` sequences at a time. Its weights stay in
// registers if `kHoldsWeights`; constant ones get there while the kernel before still runs.
//
// With `kClusterBlocks` 0, each step is a launch. Otherwise one launch takes all steps: that many blocks cover the
// hidden units of a sequence, and meet at a barrier after each step. Both forms add in the same order.
#pragma once

#include "backends/cuda/primitives/recurrent_cell.cuh"

constexpr int kWidth = kHidden % 4 == 0 ? 4 : 1;
constexpr int kChunks = (kHidden + 32 * kWidth - 1) / (32 * kWidth);
constexpr int kRowLanes = 32 / kRows;
using Chunk = Pack<f32, kWidth>;

/// This lane's part of a vector of `kHidden` elements.
DEVICE Chunk load_chunk(const f32* vector, int chunk) {
  const int i = 32 * chunk + threadIdx.x % 32;
  return kHidden % (32 * kWidth) == 0 || i < kHidden / kWidth ? reinterpret_cast<const Chunk*>(vector)[i] : Chunk();
}

using Weights = UnitWeights<Chunk, kChunks, load_chunk>;

/// Adds up over the warp, and leaves in `sums[0]` the row `lane / kRowLanes`. While there are several rows, each
/// exchange halves their number.
DEVICE void add_over_warp(f32 (&sums)[kRows][kGates]) {
  FOR_EACH(level, 5) {
    const int distance = 16 >> level;
    const int half = kRows >> (level + 1);
    const bool is_upper = (threadIdx.x & distance) != 0;
    FOR_EACH(row, greater(half, 1)) FOR_EACH(gate, kGates) {
      const f32 low = sums[row][gate];
      const f32 high = sums[row + half][gate];
      sums[row][gate] = (is_upper ? high : low) + __shfl_xor_sync(~0U, is_upper ? low : high, distance);
    }
  }
}

DEVICE void advance_rows(const f32* x, const Weights& weights, const f32 (&bias)[kGates], const f32* last, f32* next,
                         int unit, i64 rows) {
  const int own_row = threadIdx.x % 32 / kRowLanes;
  const bool is_writer = threadIdx.x % kRowLanes == 0 && own_row < rows;
  f32 inputs[kGates];
  FOR_EACH(gate, kGates) inputs[gate] = is_writer ? x[(own_row * kGates + gate) * kHidden + unit] : 0;
  const f32 state = is_writer ? last[own_row * kStateSize + kStateSize - kHidden + unit] : 0;
  f32 sums[kRows][kGates] = {};
#pragma unroll(kHoldsWeights ? kChunks : 4)
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    Chunk factors[kGates];
    FOR_EACH(gate, kGates) factors[gate] = weights.get(gate, chunk);
    FOR_EACH(row, kRows) {
      const Chunk h = load_chunk(last + (row < rows ? row : 0) * kStateSize, chunk);
      FOR_EACH(gate, kGates) FOR_EACH(i, kWidth) sums[row][gate] += h[i] * factors[gate][i];
    }
  }
  add_over_warp(sums);
  FOR_EACH(gate, kGates) sums[0][gate] += bias[gate];
  if (is_writer) apply_cell(inputs, sums[0], state, next + own_row * kStateSize + unit);
}

DEVICE void wait_for_step() {
#if __CUDA_ARCH__ >= 900
  if constexpr (kClusterBlocks > 1) asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
#endif
  if constexpr (kClusterBlocks == 1) __syncthreads();
}

/// `last` has the states before these steps, and `next` gets those after each.
extern "C" __global__ void __launch_bounds__(32 * kWarps)
    KERNEL_NAME(const f32* x, const f32* all_weights, const f32* all_bias, const f32* last, f32* next, const i64 steps,
                const i64 batch) {
  release_dependents();
  const int unit = blockIdx.x * kWarps + threadIdx.x / 32;
  const int read_unit = lesser(unit, kHidden - 1);
  const Weights weights(all_weights, read_unit);
  f32 bias[kGates];
  FOR_EACH(gate, kGates) bias[gate] = all_bias[gate * kHidden + read_unit];
  for (i64 step = 0; step < (kClusterBlocks == 0 ? 1 : steps); ++step) {
    if (step > 0) wait_for_step();
    for (i64 row = blockIdx.y * kRows; row < batch && unit < kHidden; row += gridDim.y * kRows) {
      advance_rows(x + row * kGates * kHidden, weights, bias, last + row * kStateSize, next + row * kStateSize, unit,
                   batch - row);
    }
    x += batch * kGates * kHidden;
    last = next;
    next += batch * kStateSize;
  }
}
