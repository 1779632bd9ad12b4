// Matrix products and convolutions with the instructions that every GPU has from Ampere on.
//
// A block makes one tile. Its threads gather the windows' elements into a ring of stages, `kVector` channels at a
// time, so any number of channels will do. Its warps are `kRowWarps` by `kColumnWarps` over the tile, by `kDepthWarps`
// along a stage's depth: that is what keeps a product of a few rows, which only streams its weights, busy.
#pragma once

#include "backends/cuda/kernels/device/tile_writer.cuh"

namespace kernels {

constexpr int kDepth = kKernelHeight * kKernelWidth * kChannels;
constexpr int kSteps = divide_up(kDepth, kTileDepth);
constexpr int kColumnTiles = divide_up(kColumns, kTileColumns);
constexpr int kSlabs = kTileRows / 16 / kRowWarps;
constexpr int kWarpColumns = kTileColumns / kColumnWarps;
constexpr int kStageFragments = kTileDepth / 16 * kTileColumns / 16 * 32;

// A thread gathers the same vector of every `kRowStep`th row.
constexpr int kRowVectors = kTileDepth / kVector;
constexpr int kRowStep = kThreads / kRowVectors;
constexpr int kThreadRows = divide_up(kTileRows, kRowStep);

using Writer = TileWriter<kSlabs, kWarpColumns, 32>;

struct Stage {
  Pack<u32, 4> weights[kStageFragments];
  u16 rows[kTileRows][kTileDepth + 8];  ///< The padding spreads eight rows over all the banks.
};

union SharedMemory {
  Stage stages[kStages];
  Pack<Sum, 4> partials[kDepthWarps > 1 ? kDepthWarps * kTileRows * kTileColumns / 4 : 1];
};
static_assert(sizeof(SharedMemory) <= kSharedBytes, "the host sizes shared memory");

/// The windows of a thread's rows.
struct Windows {
  const u16* corners[kThreadRows];
  int tops[kThreadRows];  ///< For a row past the last, below the image.
  int lefts[kThreadRows];

  DEVICE Windows(const u16* images, const Sizes& sizes, int first_row) {
    FOR_EACH(i, kThreadRows) {
      const u32 row = first_row + i * kRowStep + threadIdx.x / kRowVectors;
      const u32 line = kIsConvolution ? row / sizes.output_width : 0;
      const int top = (int)(line % sizes.output_height) * kStrideY - kPadTop;
      tops[i] = row < sizes.rows ? top : sizes.height;
      lefts[i] = (int)(row - line * sizes.output_width) * kStrideX - kPadLeft;
      corners[i] = images + (((i64)(line / sizes.output_height) * sizes.height + top) * sizes.width + lefts[i]) *
                                sizes.pixel_stride;
    }
  }

  DEVICE void gather(Stage& stage, const Sizes& sizes, int step) const {
    const u32 place = threadIdx.x % kRowVectors * kVector;
    const u32 depth = step * kTileDepth + place;
    const u32 tap = kIsConvolution ? depth / kChannels : 0;
    const int dy = tap / kKernelWidth * kDilationY;
    const int dx = tap % kKernelWidth * kDilationX;
    const i64 offset = ((i64)dy * sizes.width + dx) * sizes.pixel_stride + (depth - tap * kChannels);
    FOR_EACH(i, kThreadRows) {
      const int row = i * kRowStep + threadIdx.x / kRowVectors;
      if (kTileRows % kRowStep != 0 && row >= kTileRows) break;
      const bool is_present =
          depth < kDepth && (u32)(tops[i] + dy) < sizes.height && (u32)(lefts[i] + dx) < sizes.width;
      copy_elements<kVector>(shared_address(&stage.rows[row][place]), corners[i], offset, is_present);
    }
  }
};

DEVICE void fetch_weights(Stage& stage, const Pack<u32, 4>* weights, int step) {
  FOR_EACH(i, divide_up(kStageFragments, kThreads)) {
    const int fragment = i * kThreads + threadIdx.x;
    if (fragment < kStageFragments) {
      copy_async(shared_address(&stage.weights[fragment]), weights + (i64)step * kStageFragments + fragment);
    }
  }
}

struct Warp {
  int lane = threadIdx.x % 32;
  int first_row = threadIdx.x / 32 % kRowWarps * kSlabs * 16;
  int first_column = threadIdx.x / 32 / kRowWarps % kColumnWarps * kWarpColumns;
  int layer = kDepthWarps > 1 ? threadIdx.x / 32 / kRowWarps / kColumnWarps : 0;
  Writer::Sums sums = {};

  DEVICE void multiply(const Stage& stage) {
    FOR_EACH(i, kTileDepth / 16 / kDepthWarps) {
      const int k = i * kDepthWarps + layer;
      u32 rows[kSlabs][4];
      FOR_EACH(slab, kSlabs) {
        load_matrices(rows[slab],
                      shared_address(&stage.rows[first_row + slab * 16 + lane % 16][k * 16 + lane / 16 * 8]));
      }
      FOR_EACH(pair, kWarpColumns / 16) {
        const auto weights = stage.weights[(k * kTileColumns / 16 + first_column / 16 + pair) * 32 + lane];
        FOR_EACH(slab, kSlabs) multiply_16x16(sums[slab] + 8 * pair, rows[slab], weights.lanes);
      }
    }
  }

  /// Leaves the totals with the warps of the first layer.
  DEVICE void add_layers(SharedMemory& shared) {
    constexpr int kLayerThreads = kThreads / kDepthWarps;
    constexpr int kQuads = kWarpColumns / 8;
    __syncthreads();
    FOR_EACH(slab, kSlabs) FOR_EACH(quad, kQuads) {
      const Sum* from = sums[slab] + 4 * quad;
      shared.partials[(slab * kQuads + quad) * kThreads + threadIdx.x] = {from[0], from[1], from[2], from[3]};
    }
    __syncthreads();
    if (layer > 0) return;
    FOR_EACH(other, kDepthWarps - 1) FOR_EACH(slab, kSlabs) FOR_EACH(quad, kQuads) {
      const auto part = shared.partials[(slab * kQuads + quad) * kThreads + (other + 1) * kLayerThreads + threadIdx.x];
      FOR_EACH(i, 4) sums[slab][4 * quad + i] += part[i];
    }
  }
};

extern "C" __global__ void __launch_bounds__(kThreads)
    KERNEL_NAME(const u16* images, const Pack<u32, 4>* weights, const Sizes sizes, const Epilogue epilogue) {
  extern __shared__ __align__(16) char memory[];
  SharedMemory& shared = *reinterpret_cast<SharedMemory*>(memory);
  const int first_row = blockIdx.x / kColumnTiles * kTileRows;
  const int column_tile = blockIdx.x % kColumnTiles;
  weights += (i64)column_tile * kSteps * kStageFragments;
  FOR_EACH(step, lesser(kStages - 1, kSteps)) fetch_weights(shared.stages[step], weights, step);
  const Windows windows(images, sizes, first_row);
  Warp warp;
  Writer writer;
  FOR_EACH(i, Writer::kRows) {
    const int row = first_row + warp.first_row + i / 2 * 16 + Writer::row_in_slab(i, warp.lane);
    writer.rows[i] = row < sizes.rows ? row : -1;
  }
  writer.fetch_constants(epilogue, column_tile * kTileColumns + warp.first_column, warp.lane);
  await_producers();
  release_dependents();

  FOR_EACH(step, kStages - 1) {
    if (step < kSteps) windows.gather(shared.stages[step], sizes, step);
    commit_copies();
  }
  writer.fetch_activations(epilogue);
#pragma unroll 1
  for (u32 step = 0; step < kSteps; ++step) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    if (const u32 next = step + kStages - 1; next < kSteps) {
      fetch_weights(shared.stages[next % kStages], weights, next);
      windows.gather(shared.stages[next % kStages], sizes, next);
    }
    commit_copies();
    warp.multiply(shared.stages[step % kStages]);
  }
  if constexpr (kDepthWarps > 1) warp.add_layers(shared);
  if (warp.layer == 0) writer.finish(epilogue, warp.sums);
}

}  // namespace kernels
