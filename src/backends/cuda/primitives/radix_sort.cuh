// A pass of a stable radix sort, from the least significant digit up, of the positions in `keys`. A key is at least -1.
//
// Each warp has a span of the positions. The first launch counts their digits. The second works out from those counts
// where each warp's share of each digit starts, and moves the positions there in order.
#pragma once

#include "backends/cuda/primitives/parameters.cuh"

/// For each block, how often each digit occurs in it, and how often in the spans before each warp's.
struct DigitCounts {
  u32 total[kRadix];
  u32 before[kRadixWarps][kRadix];
};

/// Calls `visit(position, digit, is_inside)` in all lanes, for 32 items of the warp's span at a time.
template <class Visit>
DEVICE void for_each_item(const i64* keys, const u32* from, const RadixPass& pass, Visit visit) {
  const u64 first = u64(blockIdx.x * kRadixWarps + threadIdx.x / 32) * pass.span;
  const u64 end = lesser<u64>(first + pass.span, pass.count);
  for (u64 batch = first; batch < end; batch += 32 * kRadixBatch) {
    u32 positions[kRadixBatch];
    u32 digits[kRadixBatch];
    FOR_EACH(i, kRadixBatch) {
      const u32 item = u32(lesser<u64>(batch + 32 * i + threadIdx.x % 32, end - 1));
      positions[i] = from == nullptr ? item : from[item];
    }
    FOR_EACH(i, kRadixBatch) digits[i] = u32((keys[positions[i]] + 1) >> pass.shift) % kRadix;
    FOR_EACH(i, kRadixBatch) visit(positions[i], digits[i], batch + 32 * i + threadIdx.x % 32 < end);
  }
}

DEVICE void count_digits(const i64* keys, const u32* from, DigitCounts& counts, const RadixPass& pass,
                         u32 (&tallies)[kRadixWarps][kRadix]) {
  u32* const tally = tallies[threadIdx.x / 32];
  FOR_EACH(i, kRadix / 32) tally[32 * i + threadIdx.x % 32] = 0;
  __syncwarp();
  for_each_item(keys, from, pass, [&](u32 /*position*/, u32 digit, bool is_inside) {
    if (is_inside) atomicAdd(&tally[digit], 1U);
  });
  __syncthreads();
  if (threadIdx.x >= kRadix) return;
  u32 total = 0;
  FOR_EACH(warp, kRadixWarps) {
    counts.before[warp][threadIdx.x] = total;
    total += tallies[warp][threadIdx.x];
  }
  counts.total[threadIdx.x] = total;
}

/// Gives each warp's `next` the place of its first item of each digit.
DEVICE void find_starts(const DigitCounts* counts, u32* next) {
  constexpr int kParts = 32 * kRadixWarps / kRadix;
  __shared__ u32 in_all_blocks[kParts][kRadix];
  __shared__ u32 in_earlier_blocks[kParts][kRadix];
  u32 all = 0;
  u32 earlier = 0;
#pragma unroll 8
  for (u32 block = threadIdx.x / kRadix; block < gridDim.x; block += kParts) {
    const u32 count = counts[block].total[threadIdx.x % kRadix];
    all += count;
    earlier += block < blockIdx.x ? count : 0;
  }
  in_all_blocks[threadIdx.x / kRadix][threadIdx.x % kRadix] = all;
  in_earlier_blocks[threadIdx.x / kRadix][threadIdx.x % kRadix] = earlier;
  __syncthreads();

  const int lane = threadIdx.x % 32;
  u32 lesser_digits = 0;
  FOR_EACH(i, kRadix / 32) {
    const int digit = 32 * i + lane;
    u32 total = 0;
    u32 start = counts[blockIdx.x].before[threadIdx.x / 32][digit];
    FOR_EACH(part, kParts) total += in_all_blocks[part][digit], start += in_earlier_blocks[part][digit];
    u32 running = total;
    FOR_EACH(level, 5) {
      const u32 other = __shfl_sync(~0U, running, (lane + 32 - (1 << level)) % 32);
      running += lane >= 1 << level ? other : 0;
    }
    next[digit] = lesser_digits + running - total + start;
    lesser_digits += __shfl_sync(~0U, running, 31);
  }
  __syncwarp();
}

/// A null `from` stands for the positions in order.
extern "C" __global__ void __launch_bounds__(32 * kRadixWarps)
    KERNEL_NAME(const i64* keys, const u32* from, u32* to, DigitCounts* counts, const RadixPass pass) {
  __shared__ u32 tallies[kRadixWarps][kRadix];
  release_dependents();
  grid_dependency_wait();
  if (pass.is_counting) return count_digits(keys, from, counts[blockIdx.x], pass, tallies);
  u32* const next = tallies[threadIdx.x / 32];
  find_starts(counts, next);
  for_each_item(keys, from, pass, [&](u32 position, u32 digit, bool is_inside) {
    u32 equals = __ballot_sync(~0U, is_inside);
    FOR_EACH(bit, kRadixBits) {
      const u32 ones = __ballot_sync(~0U, (digit >> bit & 1) != 0);
      equals &= (digit >> bit & 1) != 0 ? ones : ~ones;
    }
    const u32 rank = __popc(equals & ((1U << threadIdx.x % 32) - 1));
    if (is_inside) to[next[digit] + rank] = position;
    __syncwarp();
    if (is_inside && rank == 0) next[digit] += __popc(equals);
    __syncwarp();
  });
}
