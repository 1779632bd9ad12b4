// Sorting rows: bitonic networks over tiles in shared memory, and then merges of several runs at a time. Whatever
// cannot be among the first `count` is dropped at every level. The includer defines `Element` and `kDescending`.
#pragma once

#include "backends/cuda/primitives/parameters.cuh"

// ---- Entries. A key is an unsigned integer in the order of its element; the position breaks ties, so no two are
// equal.

template <class Bits, class Float>
DEVICE Bits float_key(Float x) {
  constexpr Bits kSign = Bits(1) << (8 * sizeof(Bits) - 1);
  if (x != x) return ~Bits(0);
  const Bits bits = x == 0 ? 0 : bit_cast<Bits>(x);
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}
DEVICE u32 key_of(f32 x) { return float_key<u32>(x); }
DEVICE u64 key_of(f64 x) { return float_key<u64>(x); }
DEVICE u32 key_of(int x) { return u32(x) ^ 0x80000000; }
DEVICE u32 key_of(u32 x) { return x; }
DEVICE u64 key_of(i64 x) { return u64(x) ^ u64(1) << 63; }
DEVICE u64 key_of(u64 x) { return x; }

struct alignas(16) LongEntry {
  u64 key;
  u64 position;
};
DEVICE bool operator<(const LongEntry& a, const LongEntry& b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}
DEVICE u64 make_entry(u32 key, u32 position) { return u64(key) << 32 | position; }
DEVICE LongEntry make_entry(u64 key, u32 position) { return {key, position}; }
DEVICE i64 position_of(u64 entry) { return u32(entry); }
DEVICE i64 position_of(const LongEntry& entry) { return entry.position; }

using Key = decltype(key_of(widen(Element())));
using Entry = decltype(make_entry(Key(), 0));

DEVICE void emit(void* out, i64 index, const Entry& entry, const SortPass& pass) {
  if (pass.is_last) {
    static_cast<i64*>(out)[index] = position_of(entry);
  } else {
    static_cast<Entry*>(out)[index] = entry;
  }
}

// ---- Tiles. Each thread has one pair of slots at each stage.

// A stage whose pairs lie within spans of 64 slots keeps each warp to its own.
DEVICE void wait_for_span(int span) {
  if (span > 64) {
    __syncthreads();
  } else {
    __syncwarp();
  }
}

DEVICE void order(Entry* slots, int low, int high) {
  const Entry a = slots[low];
  const Entry b = slots[high];
  if (b < a) {
    slots[low] = b;
    slots[high] = a;
  }
}

// Sizes are powers of two that are only known at run time.
DEVICE int quotient(int a, int size) { return a >> (__ffs(size) - 1); }
DEVICE int remainder_of(int a, int size) { return a & (size - 1); }

DEVICE int lower_of_pair(int pair, int distance) { return 2 * pair - remainder_of(pair, distance); }

// Sorts each bitonic stretch of `length` slots. The stage before had spans of twice that.
DEVICE void sort_bitonic(Entry* slots, int pair, int length, bool takes_part) {
  for (int distance = length / 2; distance > 0; distance /= 2) {
    wait_for_span(4 * distance);
    const int low = lower_of_pair(pair, distance);
    if (takes_part) order(slots, low, low + distance);
  }
}

DEVICE void sort_runs(Entry* slots, int run) {
  for (int half = 1; half < run; half *= 2) {
    wait_for_span(2 * half);
    const int low = lower_of_pair(threadIdx.x, half);
    order(slots, low, low ^ (2 * half - 1));
    sort_bitonic(slots, threadIdx.x, half, true);
  }
}

// Of two sorted runs, the lesser of each entry and its mirror image in the other are the best half, in bitonic order.
DEVICE void keep_best_of_tile(Entry* slots, int best, int tile) {
  const int pairs = greater(best / 2, 1);
  for (int spacing = best; spacing < tile; spacing *= 2) {
    const int survivors = quotient(blockDim.x, spacing);
    __syncthreads();
    if (const int run = quotient(threadIdx.x, best), i = remainder_of(threadIdx.x, best); run < survivors) {
      Entry* const first = slots + run * 2 * spacing;
      first[i] = lesser(first[i], first[spacing + best - 1 - i]);
    }
    __syncthreads();
    const int run = quotient(threadIdx.x, pairs);
    sort_bitonic(slots + lesser(run, survivors - 1) * 2 * spacing, remainder_of(threadIdx.x, pairs), best,
                 run < survivors);
  }
}

DEVICE void sort_tiles(const Element* x, void* out, const SortPass& pass) {
  __shared__ Entry slots[kSortTile];
  const u32 tiles = quotient(pass.length - 1, pass.tile) + 1;
  const auto for_each_slot = [&](auto visit) {
    FOR_EACH(half, 2) {
      const int slot = threadIdx.x + half * blockDim.x;
      // A block has one tile of a long row, or several whole rows.
      const i64 row = i64(blockIdx.x / tiles) * quotient(2 * blockDim.x, pass.tile) + quotient(slot, pass.tile);
      visit(slots[slot], row, blockIdx.x % tiles, remainder_of(slot, pass.tile));
    }
  };
  for_each_slot([&](Entry& entry, i64 row, i64 tile, int i) {
    const i64 position = tile * pass.tile + i;
    Key key = ~Key(0);
    if (row < pass.rows && position < pass.length) {
      key = key_of(widen(x[row * pass.length + position]));
      if (kDescending) key = ~key;
    }
    entry = make_entry(key, u32(position));
  });
  __syncthreads();
  sort_runs(slots, pass.best);
  keep_best_of_tile(slots, pass.best, pass.tile);
  __syncthreads();
  for_each_slot([&](Entry& entry, i64 row, i64 tile, int i) {
    const i64 place = tile * pass.out_run + i;
    if (row < pass.rows && i < pass.out_run && place < pass.out_length)
      emit(out, row * pass.out_length + place, entry, pass);
  });
}

// ---- Merges. An entry's place is the number of lesser ones in all the runs of its group.

DEVICE void merge_runs(const Entry* entries, void* out, const SortPass& pass) {
  const u32 blocks_a_row = (u32(pass.length) + kMergeThreads - 1) / kMergeThreads;
  const i64 row = blockIdx.x / blocks_a_row;
  const u32 index = blockIdx.x % blocks_a_row * kMergeThreads + threadIdx.x;
  if (index >= pass.length) return;
  entries += row * pass.length;
  const Entry mine = entries[index];
  const u32 run = u32(pass.run);
  const u32 group = index / run / kMergeWays;

  // Each `first` moves up its run to the first entry that is not less. The searches go in step, so their loads overlap.
  u32 first[kMergeWays];
  u32 end[kMergeWays];
  u32 rank = 0;
  FOR_EACH(way, kMergeWays) {
    first[way] = u32(lesser<i64>((i64(group) * kMergeWays + way) * run, pass.length));
    end[way] = lesser(first[way] + run, u32(pass.length));
  }
  for (u32 step = 0x80000000 >> __clz(run); step > 0; step /= 2) {
    Entry probes[kMergeWays];
    FOR_EACH(way, kMergeWays) probes[way] = entries[first[way] + step <= end[way] ? first[way] + step - 1 : index];
    FOR_EACH(way, kMergeWays) {
      const u32 advance = probes[way] < mine ? step : 0;
      first[way] += advance;
      rank += advance;
    }
  }
  if (rank < pass.out_run) emit(out, row * pass.out_length + group * pass.out_run + rank, mine, pass);
}

extern "C" __global__ void __launch_bounds__(kSortTile / 2)
    KERNEL_NAME(const void* in, void* out, const SortPass pass) {
  release_dependents();
  await_producers();
  if (pass.tile > 0) {
    sort_tiles(static_cast<const Element*>(in), out, pass);
  } else {
    merge_runs(static_cast<const Entry*>(in), out, pass);
  }
}
