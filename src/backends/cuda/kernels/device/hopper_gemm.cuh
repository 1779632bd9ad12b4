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

#include "backends/cuda/kernels/device/hopper_feeder.cuh"

namespace kernels {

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
      Sum run[kRun];
      Writer::gather(sums, i / Writer::kRows, i % Writer::kRows, run);
      float values[kRun];
      FOR_EACH(j, kRun) values[j] = bit_cast<float>(run[j]);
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
  DEVICE void add_partials(int slot, Sum (&values)[kRun]) const {
    FOR_EACH(source, kSplit) {
      FOR_EACH(quarter, kRun / 4) {
        const auto part = load_shared_floats(shared.partial(source, quarter, slot));
        FOR_EACH(i, 4) {
          const Sum partial = bit_cast<Sum>(part[i]);
          values[4 * quarter + i] = source == 0 ? partial : values[4 * quarter + i] + partial;
        }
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
      Sum values[kRun];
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
