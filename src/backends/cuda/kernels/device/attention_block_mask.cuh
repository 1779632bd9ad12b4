// A block mask: one word for each tile of `kTileQueries` by `kStepKeys` of the masks, which says whether attention may
// skip that tile, or at least need not read the masks there. All heads share it, and so do
// sequences and tiles of queries if the masks repeat along those axes.
#pragma once

#include "backends/cuda/kernels/device/attention_softmax.cuh"

namespace kernels {

/// The bits of a word. A mask at or under `kSwamping` outweighs any score short of an overflow, so its key has no
/// weight in a row that has an open key: one whose mask is over half of that.
constexpr float kSwamping = -0x1p126f;
constexpr u32 kChangesScores = 1 << 16;
constexpr u32 kHasFiniteKey = 1 << 17;
constexpr u32 kHasUnswampedKey = 1 << 18;
/// The low bits, one for each slab of 16 queries: all of its rows have an open key in this tile.
constexpr u32 kAllSlabsOpen = (1 << kTileQueries / 16) - 1;

struct Workspace {
  u32 jobs_taken;
  u32 block_mask[1];
};

/// Where the words for a tile of queries start.
DEVICE i64 block_mask_row(u32 batch, u32 tile, const Sizes& sizes) {
  return (i64(batch % sizes.mask_batches) * sizes.mask_tiles + tile % sizes.mask_tiles) *
         divide_up(sizes.keys, kStepKeys);
}

}  // namespace kernels
