// One step of a recurrence over a large batch, on the tensor cores, in TF32, or with `kSplitsFloats` in f32.
//
// A block has eight hidden units, and takes `kRows` sequences at a time. Its warps split K, and add up through shared
// memory. Their weights stay in registers if `kHoldsWeights`; constant ones get there while the step before still runs.
#pragma once

#include "backends/cuda/kernels/device/tf32_fragments.cuh"
#include "backends/cuda/primitives/recurrent_cell.cuh"

constexpr int kUnits = 8;
constexpr int kSlabs = kRows / 16;
static_assert(kRows * kUnits <= 32 * kWarps, "a thread finishes one unit of one sequence");
/// A chunk is 16 of K, for two MMAs. Each lane loads four neighbours, which permutes K alike in both operands.
constexpr int kChunks = (kHidden + 16 * kWarps - 1) / (16 * kWarps);
using Chunk = Pack<u32, 4>;

DEVICE Chunk load_chunk(const f32* vector, int chunk) {
  const int i = (chunk * kWarps + threadIdx.x / 32) * 4 + threadIdx.x % 4;
  return kHidden % (16 * kWarps) == 0 || i < kHidden / 4 ? reinterpret_cast<const Chunk*>(vector)[i] : Chunk();
}

using Weights = UnitWeights<Chunk, kChunks, load_chunk>;

/// This warp's share of `h * weights'`, in the layout of the MMA's accumulators.
DEVICE void project(f32 (&sums)[kSlabs][kGates][4], const f32* last, const Weights& weights, i64 rows) {
#pragma unroll(kHoldsWeights ? kChunks : 2)
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    Chunk h[2 * kSlabs];
    FOR_EACH(i, 2 * kSlabs)
    h[i] = load_chunk(last + lesser<i64>(8 * i + threadIdx.x % 32 / 4, rows - 1) * kStateSize, chunk);
    Chunk factors[kGates];
    FOR_EACH(gate, kGates) factors[gate] = weights.get(gate, chunk);
    FOR_EACH(half, 2) {
      kernels::Fragment<4> left[kSlabs];
      FOR_EACH(slab, kSlabs) FOR_EACH(i, 4) left[slab].set(i, h[2 * slab + i % 2][2 * half + i / 2]);
      FOR_EACH(gate, kGates) {
        kernels::Fragment<2> right;
        FOR_EACH(i, 2) right.set(i, factors[gate][2 * half + i]);
        FOR_EACH(slab, kSlabs) multiply_fragments(sums[slab][gate], left[slab], right);
      }
    }
  }
}

/// It has the parameters of `recurrence.cuh`.
extern "C" __global__ void __launch_bounds__(32 * kWarps)
    KERNEL_NAME(const f32* x, const f32* all_weights, const f32* bias, const f32* last, f32* next, const i64 /*steps*/,
                const i64 batch) {
  __shared__ f32 parts[kWarps][kGates][kRows][kUnits];
  release_dependents();
  const int lane = threadIdx.x % 32;
  const int unit = blockIdx.x * kUnits + threadIdx.x % kUnits;
  const Weights weights(all_weights, lesser<int>(blockIdx.x * kUnits + lane / 4, kHidden - 1));
#pragma unroll 1
  for (i64 first = blockIdx.y * kRows; first < batch; first += gridDim.y * kRows) {
    const i64 row = first + threadIdx.x / kUnits;
    const bool is_writer = threadIdx.x < kRows * kUnits && row < batch && unit < kHidden;
    f32 inputs[kGates];
    f32 projection[kGates];
    FOR_EACH(gate, kGates) {
      inputs[gate] = is_writer ? x[(row * kGates + gate) * kHidden + unit] : 0;
      projection[gate] = is_writer ? bias[gate * kHidden + unit] : 0;
    }
    const f32 state = is_writer ? last[(row + 1) * kStateSize - kHidden + unit] : 0;

    f32 sums[kSlabs][kGates][4] = {};
    project(sums, last + first * kStateSize, weights, batch - first);
    FOR_EACH(slab, kSlabs) FOR_EACH(gate, kGates) FOR_EACH(i, 4) {
      parts[threadIdx.x / 32][gate][16 * slab + i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2] = sums[slab][gate][i];
    }
    __syncthreads();
    FOR_EACH(gate, kGates) FOR_EACH(warp, kWarps) {
      projection[gate] += parts[warp][gate][threadIdx.x / kUnits % kRows][threadIdx.x % kUnits];
    }
    if (is_writer) apply_cell(inputs, projection, state, next + row * kStateSize + unit);
    __syncthreads();
  }
}
