// Runs before `hopper_attention.cuh` where the lengths of its jobs differ. It resets the counter that hands them out
// and, if `kUsesBlockMask`, each block writes a word of the block mask. A warp has a slab of 16 queries.
#pragma once

#include "backends/cuda/kernels/device/attention_block_mask.cuh"

namespace kernels {

/// This lane's bits for the slab that starts at that query and that key.
DEVICE u32 describe_slab(const Masks& head, int first_query, int first_key, const Sizes& sizes) {
  u32 bits = 0;
  u32 open_rows = 0;
  FOR_EACH(row, 16) FOR_EACH(i, divide_up(kStepKeys, 32)) {
    const int query = min(first_query + row, sizes.queries - 1);
    const int key = min(first_key + min(i * 32 + int(threadIdx.x % 32), kStepKeys - 1), sizes.keys - 1);
    const Masks masks = head.from(query, key, sizes);
    const float mask = mask_value(*masks.mask);
    const bool is_kept = !kHasKeep || *masks.keep != 0;
    const bool is_seen = key < keys_seen_by(query, sizes);
    // A NaN in the mask must reach the result.
    bits |= is_seen && (mask != 0 || !is_kept) ? kChangesScores : 0;
    bits |= is_seen && mask != MINUS_INFINITY ? kHasFiniteKey : 0;
    bits |= is_seen && !(mask <= kSwamping) ? kHasUnswampedKey : 0;
    open_rows |= is_seen && mask > kSwamping / 2 ? 1 << row : 0;
  }
  return bits | (__reduce_or_sync(~0u, open_rows) == 0xffff ? 1 << threadIdx.x / 32 : 0);
}

extern "C" __global__ void __launch_bounds__(2 * kTileQueries)
    KERNEL_NAME(const Masks masks, Workspace* workspace, const Sizes sizes) {
  release_dependents();
  grid_dependency_wait();
  if (blockIdx.x == 0 && threadIdx.x == 0) workspace->jobs_taken = 0;
  if constexpr (kUsesBlockMask) {
    if (sizes.keys == 0) return;
    __shared__ u32 m_tiles[kTileQueries / 16];
    const u32 steps = max(divide_up(sizes.keys, kStepKeys), 1);
    const u32 tile = blockIdx.x / steps % sizes.mask_tiles;
    const Masks head = masks.of_head(blockIdx.x / steps / sizes.mask_tiles, 0, sizes);
    const u32 bits = __reduce_or_sync(
        ~0u, describe_slab(head, tile * kTileQueries + threadIdx.x / 32 * 16, blockIdx.x % steps * kStepKeys, sizes));
    if (threadIdx.x % 32 == 0) m_tiles[threadIdx.x / 32] = bits;
    __syncthreads();
    if (threadIdx.x != 0) return;
    u32 word = 0;
    FOR_EACH(slab, kTileQueries / 16) word |= m_tiles[slab];
    workspace->block_mask[blockIdx.x] = word;
  }
}

}  // namespace kernels
