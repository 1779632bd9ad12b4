// Sorting rows: bitonic networks over tiles in shared memory, and then merges of several runs at a time. Whatever
// cannot be among the first `count` is dropped at every level. The includer defines `Element` and `kDescending`.
#pragma once

#include "backends/cuda/primitives/ordering.cuh"

DEVICE void emit(void* out, i64 index, const Entry& entry, const SortPass& pass) {
  if (pass.is_last) {
    static_cast<i64*>(out)[index] = position_of(entry);
  } else {
    static_cast<Entry*>(out)[index] = entry;
  }
}

// ---- Tiles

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
    const bool is_inside = row < pass.rows && position < pass.length;
    entry = make_entry(is_inside ? directed_key(x[row * pass.length + position]) : ~Key(0), u32(position));
  });
  __syncthreads();
  sort_runs(slots, pass.best, true);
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
  grid_dependency_wait();
  if (pass.tile > 0) {
    sort_tiles(static_cast<const Element*>(in), out, pass);
  } else {
    merge_runs(static_cast<const Entry*>(in), out, pass);
  }
}
