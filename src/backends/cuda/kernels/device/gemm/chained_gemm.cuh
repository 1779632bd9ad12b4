// Back-to-back GEMMs on Hopper. A warpgroup takes 64 rows through up to three, and keeps the results in registers:
//
//   the head     any GEMM or convolution whose N fits a tile, by a `TmaMainloop`
//   the middle   pointwise, of any N, in chunks. Its A is the head's result, a matrix in memory, or both side by side
//   the tail     pointwise again, and its N fits a tile. Each chunk of the middle is a step of its K
//
// One of the head and the tail may be a `NoLink`.
#pragma once

#include "backends/cuda/kernels/device/gemm/chain_links.cuh"

namespace kernels {

template <class Mainloop, class Head, class Loaded, class Middle, class Tail, class Weights>
struct ChainedGemm {
  using Tile = typename Mainloop::Tile;
  using Schedule = typename Mainloop::Schedule;
  using Consumers = typename Mainloop::Consumers;
  using Sizes = typename Tile::Sizes;

  static constexpr int kSides = Consumers::kPingPong;
  static constexpr int kFragments = Head::kFragments + Loaded::kFragments;
  static_assert(kSides == 1 || Weights::kIsResident, "the sides are at different chunks");

  // Shared memory holds the two rings, and then their barriers.
  static constexpr int kBarriers = Mainloop::kRingBytes + Weights::kRingBytes;
  static constexpr int kSharedBytes = kBarriers + Mainloop::kBarrierBytes + Weights::kBarrierBytes;

  /// A thread of a consumer warpgroup.
  struct Consumer {
    const Mainloop& mainloop;
    const Weights& weights;
    const Sizes& sizes;
    const typename Head::Epilogue& head;
    const typename Middle::Output middle;
    const typename Tail::Epilogue& tail;
    int side;
    int warp;  ///< Within the side.
    typename Mainloop::Cursor step = {};
    typename Weights::Cursor chunk = {};
    u32 turn = side == 0;
    int rows[2] = {};

    DEVICE void run(const void* matrix, const void* residual) {
      const Schedule& schedule = mainloop.schedule;
      step.skip(side * Tile::kSteps);
#pragma unroll 1
      for (u32 job = schedule.first_job + side * schedule.stride; job < schedule.jobs;
           job += kSides * schedule.stride) {
        FOR_EACH(i, 2) {
          const int row = warp * 16 + Middle::Writer::row_in_slab(i, threadIdx.x % 32);
          rows[i] = Tile::output_row(sizes, schedule.tile(job).first_row + row);
        }
        if (job < schedule.first_job + kSides * schedule.stride) {
          grid_dependency_wait();
          if constexpr (!Head::kExists) release_dependents();
        }
        if constexpr (Tail::kExists) {
          run_tile<typename Middle::Rounder>(matrix, residual);
        } else {
          run_tile<typename Middle::Writer>(matrix, residual);
        }
      }
    }

    template <class MiddleWriter>
    DEVICE void run_tile(const void* matrix, const void* residual) {
      Loaded loaded;
      loaded.fetch(matrix, sizes.matrix_stride, rows);
      MiddleWriter writer;
      Middle::fetch_operands(writer, middle, rows, 0);
      if (residual != nullptr) prefetch(residual);
      AFragment a[kFragments];
      if constexpr (Head::kExists) run_head(a);
      loaded.place(a + Head::kFragments);
      run_chunks(writer, a);
    }

    /// Calls the rest of these rows into L2. There are only registers to fetch one chunk ahead, which is too little
    /// for the memory's latency.
    DEVICE void prefetch(const void* residual) const {
      constexpr int kRowBytes = 2 * Middle::Tile::Shape::kColumns;
      constexpr int kFetchedBytes = 2 * Middle::Tile::kN;
      FOR_EACH(row, 2) FOR_EACH(i, divide_up(kRowBytes - kFetchedBytes, 4 * 128)) {
        const int byte = kFetchedBytes + (4 * i + threadIdx.x % 4) * 128;
        if (rows[row] >= 0 && byte < kRowBytes)
          prefetch_line(static_cast<const char*>(residual) + (i64)rows[row] * kRowBytes + byte);
      }
    }

    DEVICE void run_head(AFragment* results) {
      const typename Head::Output output{head, sizes};
      typename Head::Rounder writer;
      Head::fetch_operands(writer, output, rows, 0);
      if constexpr (kSides > 1) mainloop.await_turn(side, turn);
      typename Head::Writer::Sums sums;
      NoNorm::Moments<1> none;
      mainloop.consume(sums, none, step, side, warp, threadIdx.x % 32);
      if constexpr (kSides > 1) step.skip((kSides - 1) * Tile::kSteps), turn ^= 1;
      Head::hand_on(writer, output, sums, results);
    }

    /// Without a tail.
    DEVICE void run_chunks(typename Middle::Writer& writer, AFragment (&a)[kFragments]) {
#pragma unroll 1
      for (int i = 0; i < Weights::kChunks; ++i, chunk.advance()) {
        typename Middle::Writer::Sums sums;
        Middle::multiply(sums, a, weights.await(chunk), /*adds=*/false);
        weights.release(chunk);
        writer.finish(middle, sums);
        if (i + 1 < Weights::kChunks) Middle::fetch_operands(writer, middle, rows, i + 1);
      }
    }

    /// With one.
    DEVICE void run_chunks(typename Middle::Rounder& writer, AFragment (&a)[kFragments]) {
      constexpr int kMiddleBytes = kFragments * Middle::Tile::kN * kMmaBytes;
      typename Tail::Writer::Sums totals;
#pragma unroll 1
      for (int i = 0; i < Weights::kChunks; ++i, chunk.advance()) {
        const u32 b = weights.await(chunk);
        typename Middle::Writer::Sums sums;
        Middle::multiply(sums, a, b, /*adds=*/false);
        AFragment results[Middle::kFragments];
        Middle::hand_on(writer, middle, sums, results);
        if (i + 1 < Weights::kChunks) Middle::fetch_operands(writer, middle, rows, i + 1);
        Tail::multiply(totals, results, b + kMiddleBytes, /*adds=*/i > 0);
        weights.release(chunk);
      }
      const typename Tail::Output output{tail, sizes};
      typename Tail::Writer last;
      Tail::fetch_operands(last, output, rows, 0);
      last.finish(output, totals);
    }
  };

  /// `packed` has the weights of the chunks, and then the head's. `matrix` is the part of the middle's A that is in
  /// memory. `residual` is null, or an operand of the middle's epilogue that is laid out as its result.
  template <class Map>
  static DEVICE void run(const void* matrix, const char* packed, const Sizes& sizes, const Map& map,
                         const typename Head::Epilogue& head, const typename Middle::Epilogue& middle,
                         const typename Tail::Epilogue& tail, const void* residual) {
    extern __shared__ __align__(1024) char memory[];
    const u32 shared = held_address(memory);
    const Schedule schedule(sizes, sizes.rows);
    const Mainloop mainloop{schedule, shared, shared + kBarriers};
    const Weights weights{shared + Mainloop::kRingBytes, shared + kBarriers + Mainloop::kBarrierBytes};
    mainloop.init_barriers();
    weights.init_barriers();
    __syncthreads();

    const int warp = warp_number();
    constexpr int kConsumerWarps = kSides * Consumers::kTileWarps;
    if (warp >= kConsumerWarps) {
      if constexpr (Consumers::kRegisters > 0) shrink_registers_to<Consumers::kProducerRegisters>();
      if (warp == kConsumerWarps && is_elected())
        weights.produce(packed, (schedule.jobs - schedule.first_job + schedule.stride - 1) / schedule.stride);
      if constexpr (Head::kExists) {
        if (warp == kConsumerWarps + 1 && is_elected()) mainloop.produce(map, packed + Weights::kAllBytes, sizes);
      }
      __syncwarp();
    } else {
      if constexpr (Consumers::kRegisters > 0) grow_registers_to<Consumers::kRegisters>();
      const int side = kSides > 1 ? warp / Consumers::kTileWarps : 0;
      Consumer consumer{mainloop, weights, sizes, head, {middle, sizes}, tail, side, warp % Consumers::kTileWarps};
      consumer.run(matrix, residual);
    }
  }
};

}  // namespace kernels
