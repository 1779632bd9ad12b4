// Non-maximum suppression of a few short groups with a fixed threshold, in two kernels, of which the includer chooses
// one by `kCompares`. The first compares all pairs of boxes, over the whole GPU. The second, a block for each group,
// then needs only operations on bits.
//
// A group is cut into tiles of 32 boxes. `rivals[tile][box]` has a bit for each box of the tile that would drop `box`.
#pragma once

#include "backends/cuda/primitives/overlap.cuh"

/// A block takes two tiles, with a lane for each box of the better one.
DEVICE void compare_tiles(const Corners* corners, const int* labels, f32 threshold, u32* rivals, int length,
                          int tiles) {
  constexpr int kWarpBoxes = 32 * 32 / kPairThreads;
  const int later_tile = blockIdx.x % tiles;
  const int better_tile = blockIdx.x / tiles % tiles;
  const i64 group = blockIdx.x / (tiles * tiles);
  if (better_tile > later_tile) return;
  const auto box_at = [&](int index) {
    const i64 at = group * length + lesser(index, length - 1);
    return make_box(corners[at], labels[at]);
  };
  const int lane = threadIdx.x % 32;
  const int better_index = better_tile * 32 + lane;
  const int first = later_tile * 32 + threadIdx.x / 32 * kWarpBoxes;
  const Box better = box_at(better_index);
  Box later[kWarpBoxes];
  FOR_EACH(i, kWarpBoxes) later[i] = box_at(first + i);
  u32 mine = 0;
  FOR_EACH(i, kWarpBoxes) {
    const bool drops = later[i].label >= 0 && better_index < first + i && exceeds(overlap(better, later[i]), threshold);
    const u32 word = __ballot_sync(kWholeWarp, drops);
    if (lane == i) mine = word;
  }
  if (lane < kWarpBoxes) rivals[(group * tiles + better_tile) * tiles * 32 + first + lane] = mine;
}

/// Each round is right for at least one more box, and the only state that a round leaves unchanged is the answer.
DEVICE u32 settle_tile(bool is_alive, u32 rivals) {
  u32 kept = 0;
  for (;;) {
    const u32 next = __ballot_sync(kWholeWarp, is_alive && (rivals & kept) == 0);
    if (next == kept) return kept;
    kept = next;
  }
}

/// A warp takes a tile, and the warps take turns.
DEVICE void settle_group(const int* labels, const u32* rivals, boolean* out, int length, int tiles, int limit) {
  __shared__ u32 kept[32];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const i64 at = i64(blockIdx.x) * length + threadIdx.x;
  u32 mine[32];
  FOR_EACH(tile, 32)
  mine[tile] = tile <= warp ? rivals[(i64(blockIdx.x) * tiles + tile) * blockDim.x + threadIdx.x] : 0;
  bool is_alive = threadIdx.x < length && labels[at] >= 0;
  int rank = 0;
  FOR_EACH(tile, 32) {
    if (tile >= tiles) break;
    if (tile == warp) {
      const u32 word = settle_tile(is_alive, mine[tile]);
      if (lane == 0) kept[tile] = word;
    }
    __syncthreads();
    is_alive = is_alive && (mine[tile] & kept[tile]) == 0;
    rank += __popc(kept[tile] & (tile < warp ? ~0u : tile == warp ? (1u << lane) - 1 : 0));
  }
  if (threadIdx.x < length) assign(out[at], is_alive && rank < limit);
}

extern "C" __global__ void __launch_bounds__(kCompares ? kPairThreads : kSuppressThreads)
    KERNEL_NAME(const Corners* corners, const int* labels, const f32* threshold, boolean* out, u32* rivals,
                const int length, const int limit) {
  release_dependents();
  grid_dependency_wait();
  const int tiles = (length + 31) / 32;
  if constexpr (kCompares) {
    compare_tiles(corners, labels, *threshold, rivals, length, tiles);
  } else {
    settle_group(labels, rivals, out, length, tiles, limit);
  }
}
