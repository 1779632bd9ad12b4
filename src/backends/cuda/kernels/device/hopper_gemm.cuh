// Matrix products and convolutions on Hopper.
//
// One thread feeds a ring of `kStages` stages through the copy engine; a stage holds one step along the depth, for a
// tile of `kTileRows` by `kTileColumns`. A team of `kGroups` warpgroups multiplies the stages of a tile and runs the
// epilogue. Blocks take tiles until none are left. The forms, all chosen by constants that precede this file:
// - `kTeams` 2: two teams take turns at the tensor cores, so that one's epilogue overlaps the other's products.
// - `kSplit` > 1: the blocks of a cluster share a tile's depth, and add up through each other's shared memory.
// - `kSharers` 2: the blocks of a cluster take tiles of the same columns, and each fetches half of the weights for
// both.
// - `kKeepsWeights`: a block only meets one column of tiles, and keeps all its weights in shared memory.
// - `kTaps` > 1: one copy of a line of pixels serves all the taps of a kernel row, each reading it a little further on.
//   Rows then run over the padded width, and those that fall in the padding are dropped.
//
// The weights are constants, packed in the order and the swizzle in which they are used. Their first stages are
// requested before the previous kernel has finished.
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

/// Where the pixels of a step are: the first window of the tile, and a tap and a channel within the windows.
struct Walk {
  int x;  ///< For a matrix, the row.
  int y = 0;
  int image = 0;
  int dx = 0;
  int dy = 0;
  int channel;

  DEVICE Walk(const Sizes& sizes, u32 row, u32 step) : x(row), channel(step % kChunks * kTileDepth) {
    if constexpr (kIsConvolution) {
      const u32 line = row / sizes.line_rows;
      x = (int)(row % sizes.line_rows) * kStrideX - kPadLeft;
      y = (int)(line % sizes.output_height) * kStrideY - kPadTop;
      image = line / sizes.output_height;
      dx = step / kChunks * kTaps % kKernelWidth * kDilationX;
      dy = step / kChunks * kTaps / kKernelWidth * kDilationY;
    }
  }

  /// Keeps the compiler from putting the divisions off until after a wait.
  DEVICE void settle() {
    asm volatile("" : "+r"(x), "+r"(y), "+r"(image));
    if constexpr (kSplit > 1) asm volatile("" : "+r"(dx), "+r"(dy), "+r"(channel));
  }

  DEVICE void advance() {
    channel += kTileDepth;
    if (!kIsConvolution || (kChunks > 1 && channel < kChannels)) return;
    channel = 0;
    dx += kDilationX;
    if (kTaps < kKernelWidth && dx < kKernelWidth * kDilationX) return;
    dx = 0;
    dy += kDilationY;
  }
};

/// The thread that fills the ring.
struct Feeder {
  const TensorMap& map;
  const char* weights;
  const Sizes& sizes;
  const Work& work;
  SharedMemory shared;

  DEVICE const char* weights_of(u32 job, int step) const {
    return weights + ((i64)work.column_tile(job) * kSteps + step) * kWeightBytes;
  }

  DEVICE void request_weights(u32 job, int step, int stage) const {
    if (kKeepsWeights && job != work.first_job) return arrive_expecting(shared.filled(stage), kPixelBytes);
    arrive_expecting(shared.filled(stage), kPixelBytes + kWeightBytes);
    if constexpr (kSharers == 1) {
      copy_bytes<kStreamsWeights>(shared.weights(stage, step), weights_of(job, step), kWeightBytes,
                                  shared.filled(stage));
    } else {
      constexpr int kPart = kWeightBytes / kSharers;
      broadcast_bytes(shared.weights(stage, step) + work.rank * kPart, weights_of(job, step) + work.rank * kPart, kPart,
                      shared.filled(stage), kSharers);
    }
  }

  DEVICE void request_pixels(Walk& walk, int stage) const {
    if constexpr (kIsConvolution) {
      copy_pixels(shared.pixels(stage), map, walk.channel, walk.x, walk.y, walk.image, walk.dx, walk.dy,
                  shared.filled(stage));
    } else {
      copy_box(shared.pixels(stage), map, walk.channel, walk.x, shared.filled(stage));
    }
    walk.advance();
  }

  /// Requests the weights of as many steps as the ring holds, and returns that number. The blocks of the first rows
  /// call the other weights of their tile into L2.
  DEVICE int request_early() const {
    const int count = min(kStages, work.end_step - work.first_step);
    for (int i = 0; i < count; ++i) request_weights(work.first_job, work.first_step + i, i);
    if (work.row_job(work.first_job) == 0) {
      const int end = min(work.end_step, work.first_step + count + kPrefetchSteps);
#pragma unroll 1
      for (int step = work.first_step + count; step < end; ++step) {
        prefetch_into_l2(weights_of(work.first_job, step), kWeightBytes);
      }
    }
    return count;
  }

  DEVICE void run() const {
    prefetch_tensor_map(map);
    const int early = request_early();
    Walk walk(sizes, work.first_row(work.first_job), work.first_step);
    walk.settle();
    await_producers();
    FOR_EACH(stage, lesser(kStages, divide_up(kSteps, kSplit))) {
      if (stage < kSteps / kSplit || stage < early) request_pixels(walk, stage);
    }
    release_dependents();

    Cursor cursor;
    cursor.skip(early);
    for (u32 job = work.first_job, step = work.first_step + early; job < work.jobs; job += work.stride) {
#pragma unroll 1
      for (; step < work.end_step; ++step, cursor.advance()) {
        wait_for_phase(shared.emptied(cursor.stage), cursor.lap ^ 1);
        request_weights(job, step, cursor.stage);
        request_pixels(walk, cursor.stage);
      }
      step = work.first_step;
      walk = Walk(sizes, work.first_row(job + work.stride), step);
    }
  }
};

/// A thread of a team.
struct Multiplier {
  const Epilogue& epilogue;
  const Sizes& sizes;
  const Work& work;
  SharedMemory shared;
  int team;
  int warp;  ///< Within the team.
  int lane;

  /// The row within the tile that is the `i`th of a thread.
  static DEVICE int tile_row(int warp, int lane, int i) {
    return (warp / 4 * kSlabs + i / 2) * 64 + warp % 4 * 16 + Writer::row_in_slab(i, lane);
  }

  DEVICE void release(int stage) const {
    if constexpr (kSharers == 1) {
      if (lane == 0) arrive(shared.emptied(stage));
    } else {
      if (lane < kSharers) arrive_in_cluster(in_block(shared.emptied(stage), lane));
    }
  }

  DEVICE void multiply_stage(Sums& sums, int stage, int step) const {
    const auto pixels = describe_matrix<kRowBytes>(shared.pixels(stage) + warp / 4 * kSlabs * 64 * kRowBytes);
    const auto weights = describe_matrix<kRowBytes>(shared.weights(stage, step));
    begin_products();
    FOR_EACH(tap, kTaps) {
      FOR_EACH(k, kProductsPerTap) {
        FOR_EACH(slab, kSlabs) {
          multiply(sums[slab], advanced(pixels, (slab * 64 + tap * kDilationX) * kRowBytes + k * 32),
                   advanced(weights, tap * kTapBytes + k * 32), tap > 0 || k > 0 || step > work.first_step);
        }
      }
    }
    commit_products();
  }

  DEVICE void multiply_tile(Sums& sums, Cursor& cursor) const {
    int previous = 0;
#pragma unroll 1
    for (int step = work.first_step; step < work.end_step; ++step, cursor.advance()) {
      wait_for_phase(shared.filled(cursor.stage), cursor.lap);
      multiply_stage(sums, cursor.stage, step);
      wait_for_products<1>();
      if (step > work.first_step) release(previous);
      previous = cursor.stage;
    }
    if (kTeams > 1 && lane == 0) arrive(shared.turn(1 - team));
    wait_for_products<0>();
    release(previous);
    FOR_EACH(slab, kSlabs) pin(sums[slab]);
  }

  DEVICE void run_whole_tiles() const {
    Cursor cursor;
    cursor.skip(team * kSteps);
    u32 turn = 1 - team;
#pragma unroll 1
    for (u32 job = work.first_job + team * work.stride; job < work.jobs; job += kTeams * work.stride) {
      Writer writer;
      FOR_EACH(i, Writer::kRows) { writer.rows[i] = output_row(sizes, work.first_row(job) + tile_row(warp, lane, i)); }
      writer.fetch_constants(epilogue, work.column_tile(job) * kTileColumns, lane);
      if (job < work.first_job + kTeams * work.stride) await_producers();
      writer.fetch_activations(epilogue);
      if constexpr (kTeams > 1) wait_for_phase(shared.turn(team), turn);
      Sums sums;
      multiply_tile(sums, cursor);
      writer.finish(epilogue, sums);
      if constexpr (kTeams > 1) cursor.skip(kSteps), turn ^= 1;
    }
  }

  /// Runs are numbered by a thread's run, then its row, then the thread.
  DEVICE void send_partials(const Sums& sums) const {
    FOR_EACH(i, Writer::kRuns * Writer::kRows) {
      const u32 number = i * kTeamThreads + warp * 32 + lane;
      const int owner = number / kShare;
      float values[kRun];
      Writer::gather(sums, i / Writer::kRows, i % Writer::kRows, values);
      FOR_EACH(quarter, kRun / 4) {
        const u32 place = shared.partial(work.rank, quarter, number % kShare);
        if (owner == work.rank) {
          store_shared_floats(place, values + 4 * quarter);
        } else {
          send(in_block(place, owner), values + 4 * quarter, in_block(shared.partials_arrived(), owner));
        }
      }
    }
  }

  /// Where in the output the run in a slot of this block's share goes.
  DEVICE void locate(int slot, int& row, int& column) const {
    const u32 number = min(work.rank * kShare + slot, kTileRuns - 1);
    const int i = number / kTeamThreads;
    row = output_row(sizes,
                     work.first_row(work.first_job) + tile_row(number % kTeamThreads / 32, lane, i % Writer::kRows));
    column = work.column_tile(work.first_job) * kTileColumns + (i / Writer::kRows * 4 + lane % 4) * kRun;
  }

  /// In the order of the blocks, so that the result is repeatable.
  DEVICE void add_partials(int slot, float (&values)[kRun]) const {
    FOR_EACH(source, kSplit) {
      FOR_EACH(quarter, kRun / 4) {
        const auto part = load_shared_floats(shared.partial(source, quarter, slot));
        FOR_EACH(i, 4) values[4 * quarter + i] = source == 0 ? part[i] : values[4 * quarter + i] + part[i];
      }
    }
  }

  DEVICE void run_split_tile() const {
    constexpr int kSlots = divide_up(kShare, kTeamThreads);
    const int thread = warp * 32 + lane;
    const int share = clamped(kTileRuns - work.rank * kShare, 0, kShare);
    if (thread == 0) arrive_expecting(shared.partials_arrived(), share * (kSplit - 1) * kRun * 4);
    int rows[kSlots];
    int columns[kSlots];
    Run runs[kSlots];
    FOR_EACH(i, kSlots) {
      locate(i * kTeamThreads + thread, rows[i], columns[i]);
      runs[i].fetch_constants(epilogue, rows[i], columns[i]);
    }
    await_producers();
    FOR_EACH(i, kSlots) runs[i].fetch_activations(epilogue, rows[i], columns[i]);
    Cursor cursor;
    Sums sums;
    multiply_tile(sums, cursor);
    send_partials(sums);
    sync_threads<kTeamThreads>();
    wait_for_phase(shared.partials_arrived(), 0);
    FOR_EACH(i, kSlots) {
      if (i * kTeamThreads + thread >= share) break;
      float values[kRun];
      add_partials(i * kTeamThreads + thread, values);
      runs[i].finish(epilogue, rows[i], columns[i], values);
    }
  }
};

DEVICE void set_up_barriers(SharedMemory shared) {
  if (threadIdx.x < kStages) {
    init_barrier(shared.filled(threadIdx.x), 1);
    init_barrier(shared.emptied(threadIdx.x), 4 * kGroups * kSharers);
    if (threadIdx.x == 0) {
      init_barrier(shared.turn(0), 4 * kGroups);
      init_barrier(shared.turn(1), 4 * kGroups);
      init_barrier(shared.partials_arrived(), 1);
    }
    publish_barriers();
  }
  __syncthreads();
  if constexpr (kClusterBlocks > 1) sync_cluster();
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    KERNEL_NAME(const __grid_constant__ TensorMap map, const char* weights, const __grid_constant__ Sizes sizes,
                const __grid_constant__ Epilogue epilogue) {
  extern __shared__ __align__(1024) char memory[];
  const SharedMemory shared{shared_address(memory)};
  const Work work(sizes);
  set_up_barriers(shared);

  const int warp = warp_number();
  constexpr int kTeamWarps = 4 * kGroups;
  if (warp >= kTeams * kTeamWarps) {
    if constexpr (kTeamRegisters > 0) shrink_registers_to<kFeederRegisters>();
    if (warp == kTeams * kTeamWarps && is_elected()) Feeder{map, weights, sizes, work, shared}.run();
    __syncwarp();
  } else {
    if constexpr (kTeamRegisters > 0) grow_registers_to<kTeamRegisters>();
    const Multiplier multiplier{
        epilogue, sizes, work, shared, kTeams > 1 ? warp / kTeamWarps : 0, warp % kTeamWarps, (int)threadIdx.x % 32};
    if constexpr (kSplit > 1) {
      multiplier.run_split_tile();
    } else {
      multiplier.run_whole_tiles();
    }
  }
  // A block must outlive its neighbour's last arrivals on its barriers.
  if constexpr (kSharers > 1) sync_cluster();
}

}  // namespace kernels
