// A GEMM on Hopper: a `TmaMainloop`, whose tiles go to a `GemmOutput`. Under split-K the blocks of a cluster first add
// up their partial sums, through each other's shared memory.
#pragma once

#include "backends/cuda/kernels/device/gemm/needed_rows.cuh"
#include "backends/cuda/kernels/device/gemm/row_norm.cuh"
#include "backends/cuda/kernels/device/gemm/tile_writer.cuh"
#include "backends/cuda/kernels/device/gemm/tma_mainloop.cuh"

namespace kernels {

template <class Writer>
using PlainWriter = Writer;

/// `Adapted` may derive another writer from the `TileWriter`.
template <class Mainloop, class Output, class Rows, class Norm, template <class> class Adapted = PlainWriter>
struct HopperGemm {
  using Tile = typename Mainloop::Tile;
  using Schedule = typename Mainloop::Schedule;
  using Consumers = typename Mainloop::Consumers;
  using Sizes = typename Tile::Sizes;
  using A = typename Mainloop::A::Source;
  using B = typename Mainloop::B::Source;
  using Sum = typename Output::Sum;
  using Moments = typename Norm::template Moments<Mainloop::kSlabs>;
  using Writer =
      Adapted<TileWriter<Output, Mainloop::kSlabs, Tile::kN, Consumers::kSpareRegisters, Mainloop::B::kIsPacked>>;

  static constexpr int kRun = Output::kRun;
  static constexpr int kSplitK = Schedule::kSplitK;
  static constexpr int kTileThreads = Consumers::kTileThreads;
  // Under split-K, the runs of a tile are dealt out to the blocks in shares of whole warps.
  static constexpr int kTileRuns = Tile::kM * Tile::kN / kRun;
  static constexpr int kShare = divide_up(kTileRuns / 32, kSplitK) * 32;

  // Shared memory holds the ring, the partial sums, the main loop's barriers, and one for the partial sums.
  static constexpr int kBarriers = Mainloop::kRingBytes + (kSplitK > 1 ? kSplitK * kShare * kRun * 4 : 0);
  static constexpr int kPartialsArrived = kBarriers + Mainloop::kBarrierBytes;
  static constexpr int kSharedBytes = kPartialsArrived + 8;

  /// A thread of a consumer warpgroup.
  struct Consumer {
    const Mainloop& mainloop;
    const Schedule& schedule;
    const Sizes& sizes;
    const Output& all_batches;
    int side;  ///< Of the ping-pong.
    int warp;  ///< Within the side.
    int lane;

    /// The output row that is the `i`th of this lane in that warp.
    DEVICE int row_of(const TilePosition& tile, int of_warp, int i) const {
      const int slab = of_warp / 4 * Mainloop::kSlabs + i / 2;
      int row = tile.first_row + slab * 64 + of_warp % 4 * 16 + Writer::row_in_slab(i, lane);
      if constexpr (Rows::kSkips) row = Rows::matrix_row(row);
      return Tile::output_row(sizes, row);
    }

    DEVICE void run_whole_tiles() const {
      constexpr int kSides = Consumers::kPingPong;
      typename Mainloop::Cursor cursor;
      cursor.skip(side * Tile::kSteps);
      u32 turn = 1 - side;
#pragma unroll 1
      for (u32 job = schedule.first_job + side * schedule.stride; job < schedule.jobs;
           job += kSides * schedule.stride) {
        const TilePosition tile = schedule.tile(job);
        const Output output = all_batches.in_batch(tile.batch);
        Writer writer;
        FOR_EACH(i, Writer::kRows) writer.rows[i] = row_of(tile, warp, i);
        writer.fetch_constants(output, tile.n_tile * Tile::kN, lane);
        if (job < schedule.first_job + kSides * schedule.stride) grid_dependency_wait();
        writer.fetch_activations(output);
        u32 is_needed[Writer::kRows];
        if constexpr (Rows::kSkips)
          FOR_EACH(i, Writer::kRows) is_needed[i] = output.epilogue.needed_rows()[max(writer.rows[i], 0)];
        if constexpr (kSides > 1) mainloop.await_turn(side, turn);
        typename Writer::Sums sums;
        Moments moments;
        moments.fetch(output, writer.rows);
        mainloop.consume(sums, moments, cursor, side, warp, lane);
        moments.apply(sums, output);
        if constexpr (Rows::kSkips) {
          FOR_EACH(i, Writer::kRows) {
            asm volatile("" : "+r"(is_needed[i]));  // Nothing waits for the load before the main loop.
            if (is_needed[i] == 0) writer.rows[i] = -1;
          }
        }
        writer.finish(output, sums);
        if constexpr (Output::kIsMeasured) writer.measure(output);
        if constexpr (kSides > 1) cursor.skip(Tile::kSteps), turn ^= 1;
      }
    }

    DEVICE void run_split_tile() const {
      constexpr int kSlots = divide_up(kShare, kTileThreads);
      const TilePosition tile = schedule.tile(schedule.first_job);
      const Output output = all_batches.in_batch(tile.batch);
      const int thread = warp * 32 + lane;
      const int share = clamped(kTileRuns - schedule.rank * kShare, 0, kShare);
      if (thread == 0) arrive_expecting(partials_arrived(), share * (kSplitK - 1) * kRun * 4);
      int rows[kSlots];
      int columns[kSlots];
      OutputRun<Output> runs[kSlots];
      FOR_EACH(i, kSlots) {
        locate(tile, i * kTileThreads + thread, rows[i], columns[i]);
        runs[i].fetch_constants(output, rows[i], columns[i]);
      }
      grid_dependency_wait();
      FOR_EACH(i, kSlots) runs[i].fetch_activations(output, rows[i], columns[i]);
      typename Mainloop::Cursor cursor;
      typename Writer::Sums sums;
      Moments none;
      mainloop.consume(sums, none, cursor, side, warp, lane);
      send_partials(sums);
      sync_threads<kTileThreads>();
      wait_for_phase(partials_arrived(), 0);
      ReluWatch watch;
      FOR_EACH(i, kSlots) {
        if (i * kTileThreads + thread >= share) break;
        Sum values[kRun];
        add_partials(i * kTileThreads + thread, values);
        runs[i].finish(output, rows[i], columns[i], values, watch);
        if constexpr (Output::kRepairsNans) {
          if (const float total = checksum(values); total != total) output.repair(rows[i], columns[i]);
        }
      }
      output.epilogue.report(watch);
    }

    DEVICE u32 partials_arrived() const { return mainloop.ring + kPartialsArrived; }

    /// Four of the sums that block `source` has for the run in a slot of this block's share.
    DEVICE u32 partial(int source, int quarter, int slot) const {
      return mainloop.ring + Mainloop::kRingBytes + ((source * (kRun / 4) + quarter) * kShare + slot) * 16;
    }

    /// Runs are numbered by a thread's run, then its row, then the thread.
    DEVICE void send_partials(const typename Writer::Sums& sums) const {
      FOR_EACH(i, Writer::kRuns * Writer::kRows) {
        const u32 number = i * kTileThreads + warp * 32 + lane;
        const int owner = number / kShare;
        Sum run[kRun];
        Writer::gather(sums, i / Writer::kRows, i % Writer::kRows, run);
        float values[kRun];
        FOR_EACH(j, kRun) values[j] = bit_cast<float>(run[j]);
        FOR_EACH(quarter, kRun / 4) {
          const u32 place = partial(schedule.rank, quarter, number % kShare);
          if (owner == schedule.rank) {
            store_shared_floats(place, values + 4 * quarter);
          } else {
            send(in_block(place, owner), values + 4 * quarter, in_block(partials_arrived(), owner));
          }
        }
      }
    }

    /// Where the run in a slot of this block's share goes.
    DEVICE void locate(const TilePosition& tile, int slot, int& row, int& column) const {
      const u32 number = min(schedule.rank * kShare + slot, kTileRuns - 1);
      const int i = number / kTileThreads;
      row = row_of(tile, number % kTileThreads / 32, i % Writer::kRows);
      column = tile.n_tile * Tile::kN + (i / Writer::kRows * 4 + lane % 4) * kRun;
    }

    /// In the order of the blocks, so that the result is repeatable.
    DEVICE void add_partials(int slot, Sum (&values)[kRun]) const {
      FOR_EACH(source, kSplitK) FOR_EACH(quarter, kRun / 4) {
        const auto part = load_shared_floats(partial(source, quarter, slot));
        FOR_EACH(i, 4) {
          const Sum term = bit_cast<Sum>(part[i]);
          values[4 * quarter + i] = source == 0 ? term : values[4 * quarter + i] + term;
        }
      }
    }
  };

  static DEVICE void run(const A& a, const B& b, const Sizes& sizes, const Output& output, char* memory) {
    const u32 shared = held_address(memory);
    u32 rows = sizes.rows;
    if constexpr (Rows::kSkips) {
      prefetch_tensor_map(a);
      grid_dependency_wait();
      rows = Rows::list(output.epilogue.needed_rows(), sizes.rows);
    }
    const Schedule schedule(sizes, rows);
    const Mainloop mainloop{schedule, shared, shared + kBarriers};
    if (kSplitK > 1 && threadIdx.x == 0) init_barrier(shared + kPartialsArrived, 1);
    mainloop.init_barriers();
    __syncthreads();
    if constexpr (Schedule::kClusterBlocks > 1) sync_cluster();

    const int warp = warp_number();
    constexpr int kConsumerWarps = Consumers::kPingPong * Consumers::kTileWarps;
    if (warp >= kConsumerWarps) {
      if constexpr (Consumers::kRegisters > 0) shrink_registers_to<Consumers::kProducerRegisters>();
      const bool has_jobs = !Rows::kSkips || schedule.first_job < schedule.jobs;
      if (warp == kConsumerWarps && has_jobs && is_elected()) mainloop.produce(a, b, sizes);
      if constexpr (Rows::kSkips) {
        if (warp == kConsumerWarps + 1) Rows::template fill_others<Tile::Shape::kColumns>(output.epilogue, sizes.rows);
      } else if constexpr (Consumers::kRegisters == 0) {
        if (warp > kConsumerWarps) idle_as_ballast();
      }
      __syncwarp();
    } else {
      if constexpr (Consumers::kRegisters > 0) grow_registers_to<Consumers::kRegisters>();
      const int side = Consumers::kPingPong > 1 ? warp / Consumers::kTileWarps : 0;
      const int lane = threadIdx.x % 32;
      const Consumer consumer{mainloop, schedule, sizes, output, side, warp % Consumers::kTileWarps, lane};
      if constexpr (kSplitK > 1) {
        consumer.run_split_tile();
      } else {
        consumer.run_whole_tiles();
      }
    }
    // A block must outlive its neighbour's last arrivals on its barriers.
    if constexpr (Schedule::kMulticast > 1) sync_cluster();
  }
};

}  // namespace kernels
