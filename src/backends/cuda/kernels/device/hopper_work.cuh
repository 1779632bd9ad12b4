// What the feeder and the teams of `hopper_gemm.cuh` agree on: the tiles, their order, and the ring in shared memory.
#pragma once

#include "backends/cuda/kernels/device/hopper.cuh"
#include "backends/cuda/kernels/device/tile_writer.cuh"

namespace kernels {

constexpr int kTeamThreads = 128 * kGroups;
constexpr int kSlabs = kTileRows / (64 * kGroups);
constexpr int kClusterBlocks = kSplit * kSharers;
constexpr int kColumnTiles = divide_up(kColumns, kTileColumns);

constexpr int kRowBytes = 2 * kTileDepth;
constexpr int kPixelBytes = (kTileRows + (kTaps - 1) * kDilationX) * kRowBytes;
constexpr int kPixelStageBytes = divide_up(kPixelBytes, 1024) * 1024;
constexpr int kTapBytes = kTileColumns * kRowBytes;
constexpr int kWeightBytes = kTaps * kTapBytes;

constexpr int kChunks = divide_up(kChannels, kTileDepth);
constexpr int kProductsPerTap = kChunks == 1 ? divide_up(kChannels, 16) : kTileDepth / 16;
constexpr int kSteps = kKernelHeight * (kKernelWidth / kTaps) * kChunks;

// With a split depth, the runs of a tile are dealt out to the blocks in shares of whole warps.
constexpr int kTileRuns = kTileRows * kTileColumns / kRun;
constexpr int kShare = divide_up(kTileRuns / 32, kSplit) * 32;

using Writer = TileWriter<kSlabs, kTileColumns, kSpareRegisters>;
using Sums = Writer::Sums;

struct SharedMemory {
  static constexpr int kWeights = kStages * kPixelStageBytes;
  static constexpr int kPartials = kWeights + (kKeepsWeights ? kSteps : kStages) * kWeightBytes;
  static constexpr int kBarriers = kPartials + (kSplit > 1 ? kSplit * kShare * kRun * 4 : 0);
  static_assert(kBarriers + (2 * kStages + 3) * 8 <= kSharedBytes, "the host sizes shared memory");

  u32 base;

  DEVICE u32 pixels(int stage) const { return base + stage * kPixelStageBytes; }
  DEVICE u32 weights(int stage, int step) const {
    return base + kWeights + (kKeepsWeights ? step : stage) * kWeightBytes;
  }
  /// Four of the sums that block `source` has for a run of this block's share.
  DEVICE u32 partial(int source, int quarter, int slot) const {
    return base + kPartials + ((source * (kRun / 4) + quarter) * kShare + slot) * 16;
  }
  DEVICE u32 filled(int stage) const { return base + kBarriers + stage * 8; }
  DEVICE u32 emptied(int stage) const { return filled(kStages + stage); }
  DEVICE u32 turn(int team) const { return filled(2 * kStages + team); }
  DEVICE u32 partials_arrived() const { return turn(2); }
};

/// A position in the ring, and the parity of the lap.
struct Cursor {
  int stage = 0;
  u32 lap = 0;

  DEVICE void advance() {
    if (++stage == kStages) stage = 0, lap ^= 1;
  }
  DEVICE void skip(u32 steps) {
    lap ^= (stage + steps) / kStages % 2;
    stage = (stage + steps) % kStages;
  }
};

/// What this block has to do: steps `first_step` to `end_step` of every `stride`th job from `first_job`.
struct Work {
  int rank;
  u32 first_job;
  u32 stride;
  u32 jobs;
  u32 row_jobs;
  int first_step;
  int end_step;

  DEVICE explicit Work(const Sizes& sizes) {
    rank = blockIdx.x % kClusterBlocks;
    first_job = blockIdx.x / kClusterBlocks;
    stride = gridDim.x / kClusterBlocks;
    row_jobs = ((u32)sizes.rows + kTileRows * kSharers - 1) / (kTileRows * kSharers);
    jobs = row_jobs * kColumnTiles;
    first_step = kSplit > 1 ? rank * kSteps / kSplit : 0;
    end_step = kSplit > 1 ? (rank + 1) * kSteps / kSplit : kSteps;
  }

  // Neighbouring jobs share the larger operand, so that it comes from memory once.
  DEVICE int column_tile(u32 job) const { return kRowsFirst ? job / row_jobs : job % kColumnTiles; }
  DEVICE int row_job(u32 job) const { return kRowsFirst ? job % row_jobs : job / kColumnTiles; }
  DEVICE int first_row(u32 job) const { return (row_job(job) * kSharers + (kSharers > 1 ? rank : 0)) * kTileRows; }
};

/// The output row that a row of the product is, or -1.
DEVICE int output_row(const Sizes& sizes, u32 row) {
  if (row >= sizes.rows) return -1;
  if (kTaps == 1) return row;
  const u32 x = row % sizes.line_rows;
  return x < sizes.output_width ? (int)(row / sizes.line_rows * sizes.output_width + x) : -1;
}

}  // namespace kernels
