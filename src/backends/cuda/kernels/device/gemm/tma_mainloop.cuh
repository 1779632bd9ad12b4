// Hopper's main loop. One thread of a producer warp fills a ring of stages through TMA; a stage holds one step along K
// of both operands. Consumer warpgroups multiply the stages of a tile with wgmma.
#pragma once

#include "backends/cuda/kernels/device/gemm/tma_loaders.cuh"
#include "backends/cuda/kernels/device/gemm/warpgroup_mma.cuh"

namespace kernels {

/// A position in a ring, and the parity of the lap.
template <int kStages>
struct RingCursor {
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

template <class Tile_, class A_, class B_, class Mma, class Schedule_, class Consumers_, int kStages>
struct TmaMainloop {
  using Tile = Tile_;
  using A = A_;
  using B = B_;
  using Schedule = Schedule_;
  using Consumers = Consumers_;
  using Sizes = typename Tile::Sizes;
  /// A warpgroup holds this many slabs of 64 rows.
  static constexpr int kSlabs = Tile::kM / (64 * Consumers::kWarpgroups);
  static constexpr int kRingBytes =
      kStages * A::kStageBytes + (B::kIsResident ? Tile::kSteps : kStages) * B::kStageBytes;
  static constexpr int kSides = Consumers::kPingPong;
  static constexpr int kBarrierBytes = (2 * kStages + kSides) * 8;
  using Cursor = RingCursor<kStages>;

  const Schedule& schedule;
  u32 ring;  ///< Addresses in shared memory. This one is aligned to 1024 bytes.
  u32 barriers;

  /// By all threads, which must then synchronise.
  DEVICE void init_barriers() const {
    if (threadIdx.x >= kStages) return;
    init_barrier(full(threadIdx.x), 1);
    init_barrier(empty(threadIdx.x), Consumers::kTileWarps * Schedule::kMulticast);
    if (kSides > 1 && threadIdx.x == 0) FOR_EACH(side, kSides) init_barrier(turn(side), Consumers::kTileWarps);
    publish_barriers();
  }

  /// By one thread, for all the block's tiles. Packed weights are requested before the previous kernel has finished.
  DEVICE void produce(const typename A::Source& a_source, const typename B::Source& b_source,
                      const Sizes& sizes) const {
    const u32 first_job = schedule.first_job;
    const int steps = schedule.end_step - schedule.first_step;
    const int early = min(kStages, steps);
    const TilePosition first_tile = schedule.tile(first_job);
    prefetch_tensor_map(a_source);
    B b(sizes, first_tile, schedule.first_step);
    if constexpr (B::kIsPacked) {
      for (int stage = 0; stage < early; ++stage) request_b(b, b_source, first_job, schedule.first_step + stage, stage);
      if (first_tile.first_row < Tile::kM * Schedule::kMulticast) b.prefetch(b_source, steps - early);
    } else {
      prefetch_tensor_map(b_source);
    }
    A a(sizes, first_tile, schedule.first_step);
    a.template settle<(Schedule::kSplitK > 1)>();
    grid_dependency_wait();
    FOR_EACH(stage, lesser(kStages, divide_up(Tile::kSteps, Schedule::kSplitK))) {
      if (stage >= Tile::kSteps / Schedule::kSplitK && stage >= early) break;
      if constexpr (!B::kIsPacked) request_b(b, b_source, first_job, schedule.first_step + stage, stage);
      a.load(a_source, a_stage(stage), full(stage));
    }
    release_dependents();

    Cursor cursor;
    cursor.skip(early);
    for (u32 job = first_job, step = schedule.first_step + early; job < schedule.jobs; job += schedule.stride) {
#pragma unroll 1
      for (; step < schedule.end_step; ++step, cursor.advance()) {
        wait_for_phase(empty(cursor.stage), cursor.lap ^ 1);
        request_b(b, b_source, job, step, cursor.stage);
        a.load(a_source, a_stage(cursor.stage), full(cursor.stage));
      }
      step = schedule.first_step;
      const TilePosition next = schedule.tile(job + schedule.stride);
      a = A(sizes, next, step);
      b = B(sizes, next, step);
    }
  }

  /// Under ping-pong, waits until the side before has issued its `parity`th tile.
  DEVICE void await_turn(int side, u32 parity) const { wait_for_phase(turn(side), parity); }

  /// By the consumer warps of one `side`, for one tile. `warp` counts within the side. `moments` also sees each stage
  /// of A: see `row_norm.cuh`.
  template <class Sum, class Moments>
  DEVICE void consume(Sum (&sums)[kSlabs][Tile::kN / 2], Moments& moments, Cursor& cursor, int side, int warp,
                      int lane) const {
    const u32 own_rows = Consumers::kWarpgroups > 1 ? warp / 4 * Tile::slab_bytes(kSlabs) : 0;
    if constexpr (Mma::kIsAsync) {
      // A narrow tile's wgmmas are too short to hide much between steps, so little is left there.
      const u64 left = A::describe(a_stage(0) + own_rows);
      const u64 right = B::describe(b_stage(0, 0));
      const auto issue = [&](int step, bool is_first) {
        const u64 a = advanced(left, cursor.stage * A::kStageBytes);
        const u64 b = advanced(right, (B::kIsResident ? step : cursor.stage) * B::kStageBytes);
        wait_for_phase(full(cursor.stage), cursor.lap);
        Mma::template multiply<Tile, A, B>(sums, a, b, is_first);
      };
      issue(schedule.first_step, true);
      moments.add(a_stage(cursor.stage) + own_rows, schedule.first_step);
      int previous = cursor.stage;
      cursor.advance();
#pragma unroll 1
      for (int step = schedule.first_step + 1; step < schedule.end_step; ++step, cursor.advance()) {
        issue(step, false);
        wgmma_wait<1>();
        release(previous, lane);
        previous = cursor.stage;
        moments.add(a_stage(cursor.stage) + own_rows, step);
      }
      pass_turn(side, lane);
      wgmma_wait<0>();
      release(previous, lane);
      FOR_EACH(slab, kSlabs) pin(sums[slab]);
    } else {
      FOR_EACH(slab, kSlabs) FOR_EACH(i, Tile::kN / 2) sums[slab][i] = 0;
#pragma unroll 1
      for (int step = schedule.first_step; step < schedule.end_step; ++step, cursor.advance()) {
        wait_for_phase(full(cursor.stage), cursor.lap);
        Mma::template multiply<Tile, A, B>(sums, a_stage(cursor.stage) + own_rows, b_stage(cursor.stage, step));
        release(cursor.stage, lane);
      }
      pass_turn(side, lane);
    }
  }

 private:
  DEVICE u32 a_stage(int stage) const { return ring + stage * A::kStageBytes; }
  DEVICE u32 b_stage(int stage, int step) const {
    return a_stage(kStages) + (B::kIsResident ? step : stage) * B::kStageBytes;
  }
  DEVICE u32 full(int stage) const { return barriers + stage * 8; }
  DEVICE u32 empty(int stage) const { return full(kStages + stage); }
  DEVICE u32 turn(int side) const { return full(2 * kStages + side); }

  /// Also tells the stage's barrier of the bytes that A will bring.
  DEVICE void request_b(B& b, const typename B::Source& source, u32 job, int step, int stage) const {
    if (B::kIsResident && job != schedule.first_job) return arrive_expecting(full(stage), A::kBytes);
    arrive_expecting(full(stage), A::kBytes + B::kBytes);
    b.load(source, b_stage(stage, step), full(stage));
  }

  DEVICE void pass_turn(int side, int lane) const {
    if (kSides > 1 && lane == 0) arrive(turn(side + 1 < kSides ? side + 1 : 0));
  }

  DEVICE void release(int stage, int lane) const {
    if constexpr (Schedule::kMulticast == 1) {
      if (lane == 0) arrive(empty(stage));
    } else {
      if (lane < Schedule::kMulticast) arrive_in_cluster(in_block(empty(stage), lane));
    }
  }
};

}  // namespace kernels
