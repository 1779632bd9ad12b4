// Convolutions of images with at most four channels, such as a network's first.
//
// A block keeps its weights in shared memory and takes tiles of `kTileHeight` by `kTileWidth` output pixels until none
// are left. The patch of the image under a tile is widened to four channels on its way into shared memory. A step of
// the product is then four taps deep, and a thread's share of its left operand is one pixel of the patch.
#pragma once

#include "backends/cuda/kernels/device/tile_writer.cuh"

namespace kernels {

constexpr int kTaps = kKernelHeight * kKernelWidth;
constexpr int kSteps = divide_up(kTaps, 4);
constexpr int kWeightFragments = kSteps * kTileColumns / 16 * 32;

constexpr int kPatchHeight = (kTileHeight - 1) * kStrideY + (kKernelHeight - 1) * kDilationY + 1;
constexpr int kPatchWidth = (kTileWidth - 1) * kStrideX + (kKernelWidth - 1) * kDilationX + 1;
constexpr int kPatchPixels = kPatchHeight * kPatchWidth;
constexpr int kThreadPixels = divide_up(kPatchPixels, kThreads);

/// A slab is 16 neighbours in one line of the tile.
constexpr int kLineSlabs = kTileWidth / 16;
constexpr int kSlabs = kTileHeight * kLineSlabs / (kThreads / 32);

using Writer = TileWriter<kSlabs, kTileColumns, 32>;

struct SharedMemory {
  Pack<u32, 4> weights[kWeightFragments];
  /// A plane for each pair of channels. The tensor cores want a pixel's pairs in registers that are not neighbours,
  /// and after one load of both, the assembler moves them again for every product.
  u32 patch[2][kPatchPixels];
};
static_assert(sizeof(SharedMemory) <= kSharedBytes, "the host sizes shared memory");

struct Tile {
  int image;
  int y;
  int x;

  DEVICE Tile(const Sizes& sizes, u32 number) {
    const u32 across = divide_up(sizes.output_width, kTileWidth);
    const u32 down = divide_up(sizes.output_height, kTileHeight);
    x = number % across * kTileWidth;
    y = number / across % down * kTileHeight;
    image = number / across / down;
  }
};

/// A thread's pixels of a patch, on their way from memory.
struct PatchPart {
  u16 elements[kThreadPixels][kChannels];

  DEVICE void fetch(const u16* images, const Sizes& sizes, const Tile& tile) {
    const u16* image = images + (i64)tile.image * sizes.height * sizes.width * kChannels;
    FOR_EACH(i, kThreadPixels) {
      const u32 pixel = i * kThreads + threadIdx.x;
      const u32 y = tile.y * kStrideY - kPadTop + pixel / kPatchWidth;
      const u32 x = tile.x * kStrideX - kPadLeft + pixel % kPatchWidth;
      const bool is_inside = pixel < kPatchPixels && y < sizes.height && x < sizes.width;
      const u16* from = image + (i64)(y * sizes.width + x) * kChannels;
      FOR_EACH(channel, kChannels) elements[i][channel] = is_inside ? from[channel] : 0;
    }
  }

  DEVICE void store(SharedMemory& shared) const {
    FOR_EACH(i, kThreadPixels) {
      Pack<u32, 2> words = {};
      FOR_EACH(channel, kChannels) words[channel / 2] |= (u32)elements[i][channel] << channel % 2 * 16;
      const u32 pixel = i * kThreads + threadIdx.x;
      if (pixel < kPatchPixels) FOR_EACH(plane, 2) shared.patch[plane][pixel] = words[plane];
    }
  }
};

DEVICE int line_of(int slab) { return (threadIdx.x / 32 * kSlabs + slab) / kLineSlabs; }
DEVICE int position_of(int row) {
  return (threadIdx.x / 32 * kSlabs + row / 2) % kLineSlabs * 16 + Writer::row_in_slab(row, threadIdx.x % 32);
}

DEVICE void multiply_tile(const SharedMemory& shared, Writer::Sums& sums) {
  const u32 lane = threadIdx.x % 32;
  FOR_EACH(step, kSteps) {
    // Taps past the last have zero weights, and read the last.
    const u32 tap = min(4 * step + lane % 4, kTaps - 1u);
    const int offset = tap / kKernelWidth * kDilationY * kPatchWidth + tap % kKernelWidth * kDilationX;
    u32 pixels[kSlabs][4];
    FOR_EACH(row, Writer::kRows) {
      const int pixel = line_of(row / 2) * kStrideY * kPatchWidth + position_of(row) * kStrideX + offset;
      FOR_EACH(plane, 2) pixels[row / 2][row % 2 + 2 * plane] = shared.patch[plane][pixel];
    }
    FOR_EACH(pair, kTileColumns / 16) {
      const auto weights = shared.weights[(step * kTileColumns / 16 + pair) * 32 + lane];
      FOR_EACH(slab, kSlabs) multiply_16x16(sums[slab] + 8 * pair, pixels[slab], weights.lanes);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    KERNEL_NAME(const u16* images, const Pack<u32, 4>* weights, const Sizes sizes, const Epilogue epilogue) {
  extern __shared__ __align__(16) char memory[];
  SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
  for (int i = threadIdx.x; i < kWeightFragments; i += kThreads) {
    copy_async(shared_address(&shared.weights[i]), weights + blockIdx.y * kWeightFragments + i);
  }
  commit_copies();
  const u32 tiles =
      sizes.images * divide_up(sizes.output_height, kTileHeight) * divide_up(sizes.output_width, kTileWidth);
  await_producers();
  release_dependents();

  PatchPart part;
  part.fetch(images, sizes, Tile(sizes, blockIdx.x));
  wait_for_copies<0>();
  for (u32 number = blockIdx.x; number < tiles; number += gridDim.x) {
    const Tile tile(sizes, number);
    Writer writer;
    FOR_EACH(row, Writer::kRows) {
      const int y = tile.y + line_of(row / 2);
      const int x = tile.x + position_of(row);
      const bool is_inside = y < sizes.output_height && x < sizes.output_width;
      writer.rows[row] = is_inside ? (tile.image * sizes.output_height + y) * sizes.output_width + x : -1;
    }
    writer.fetch_constants(epilogue, blockIdx.y * kTileColumns, threadIdx.x % 32);
    writer.fetch_activations(epilogue);
    part.store(shared);
    __syncthreads();
    if (number + gridDim.x < tiles) part.fetch(images, sizes, Tile(sizes, number + gridDim.x));
    Writer::Sums sums = {};
    multiply_tile(shared, sums);
    __syncthreads();
    writer.finish(epilogue, sums);
  }
}

}  // namespace kernels
