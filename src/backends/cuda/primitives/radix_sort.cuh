// A pass of a stable radix sort, from the least significant digit up, of the positions in each row of `keys`.
// The includer defines their type, `Element`, and `radix_key`, which gives an unsigned integer in the order wanted.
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

DEVICE u32 block_in_row(const RadixPass& pass) { return blockIdx.x % pass.blocks; }

/// Calls `visit(position, digit, is_inside)` in all lanes, for 32 items of the warp's span at a time.
template <class Visit>
DEVICE void for_each_item(const Element* keys, const u32* from, const RadixPass& pass, Visit visit) {
  const u64 first = u64(block_in_row(pass) * kRadixWarps + threadIdx.x / 32) * pass.span;
  const u64 end = lesser<u64>(first + pass.span, pass.count);
  for (u64 batch = first; batch < end; batch += 32 * kRadixBatch) {
    u32 positions[kRadixBatch];
    u32 digits[kRadixBatch];
    FOR_EACH(i, kRadixBatch) {
      const u32 item = u32(lesser<u64>(batch + 32 * i + threadIdx.x % 32, end - 1));
      positions[i] = from == nullptr ? item : from[item];
    }
    FOR_EACH(i, kRadixBatch) digits[i] = u32(radix_key(keys[positions[i]]) >> pass.shift) % kRadix;
    FOR_EACH(i, kRadixBatch) visit(positions[i], digits[i], batch + 32 * i + threadIdx.x % 32 < end);
  }
}

DEVICE void count_digits(const Element* keys, const u32* from, DigitCounts& counts, const RadixPass& pass,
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
DEVICE void find_starts(const DigitCounts* counts, u32* next, const RadixPass& pass) {
  constexpr int kParts = 32 * kRadixWarps / kRadix;
  __shared__ u32 in_all_blocks[kParts][kRadix];
  __shared__ u32 in_earlier_blocks[kParts][kRadix];
  u32 all = 0;
  u32 earlier = 0;
#pragma unroll 8
  for (u32 block = threadIdx.x / kRadix; block < pass.blocks; block += kParts) {
    const u32 count = counts[block].total[threadIdx.x % kRadix];
    all += count;
    earlier += block < block_in_row(pass) ? count : 0;
  }
  in_all_blocks[threadIdx.x / kRadix][threadIdx.x % kRadix] = all;
  in_earlier_blocks[threadIdx.x / kRadix][threadIdx.x % kRadix] = earlier;
  __syncthreads();

  const int lane = threadIdx.x % 32;
  u32 lesser_digits = 0;
  FOR_EACH(i, kRadix / 32) {
    const int digit = 32 * i + lane;
    u32 total = 0;
    u32 start = counts[block_in_row(pass)].before[threadIdx.x / 32][digit];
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
    KERNEL_NAME(const Element* keys, const u32* from, void* to, DigitCounts* counts, const RadixPass pass) {
  __shared__ u32 tallies[kRadixWarps][kRadix];
  release_dependents();
  grid_dependency_wait();
  const i64 row = blockIdx.x / pass.blocks;
  keys += row * pass.count;
  if (from != nullptr) from += row * pass.count;
  if (pass.is_counting) return count_digits(keys, from, counts[blockIdx.x], pass, tallies);
  u32* const next = tallies[threadIdx.x / 32];
  find_starts(counts + row * pass.blocks, next, pass);
  for_each_item(keys, from, pass, [&](u32 position, u32 digit, bool is_inside) {
    u32 equals = __ballot_sync(~0U, is_inside);
    FOR_EACH(bit, kRadixBits) {
      const u32 ones = __ballot_sync(~0U, (digit >> bit & 1) != 0);
      equals &= (digit >> bit & 1) != 0 ? ones : ~ones;
    }
    const u32 rank = __popc(equals & ((1U << threadIdx.x % 32) - 1));
    const u32 place = next[digit] + rank;
    if (is_inside && pass.results == 0) static_cast<u32*>(to)[row * pass.count + place] = position;
    if (is_inside && place < pass.results) static_cast<i64*>(to)[row * pass.results + place] = position;
    __syncwarp();
    if (is_inside && rank == 0) next[digit] += __popc(equals);
    __syncwarp();
  });
}
