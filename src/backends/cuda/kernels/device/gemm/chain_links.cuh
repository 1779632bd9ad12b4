// The parts of `chained_gemm.cuh`.
//
// wgmma takes A from registers in the layout in which it leaves its sums, so one GEMM's result is the next one's
// operand with no shuffle. The columns of packed weights are permuted (see `tile_writer.cuh`), and here so is their K.
#pragma once

#include "backends/cuda/kernels/device/gemm/needed_rows.cuh"
#include "backends/cuda/kernels/device/gemm/rounding_writer.cuh"
#include "backends/cuda/kernels/device/gemm/row_norm.cuh"
#include "backends/cuda/kernels/device/gemm/tma_mainloop.cuh"

namespace kernels {

/// A thread's share of A for one wgmma.
using AFragment = u32[4];

DEVICE void place_run(const RoundedRun& elements, int run, int row, AFragment* fragments) {
  FOR_EACH(i, 4) fragments[2 * run + i / 2][i % 2 * 2 + row] = elements[i];
}

/// Stands for the epilogue or the tensor map of a GEMM that the chain does not have.
struct Absent {};

/// A GEMM of the chain, and the way from its sums to its results. A warpgroup has one slab of `Tile`.
template <class Tile_, class Mma_, class Epilogue_, int kRun, int kSpareRegisters, bool kIsStored>
struct Link {
  static constexpr bool kExists = true;
  using Tile = Tile_;
  using Mma = Mma_;
  using Epilogue = Epilogue_;
  using Output = GemmOutput<Epilogue, DenseDestination<Tile>, kRun>;
  using Writer = TileWriter<Output, 1, Tile::kN, kSpareRegisters>;
  using Rounder = RoundingWriter<Writer, Tile::Shape::kColumns, kIsStored>;
  static constexpr int kFragments = Tile::kN / 16;

  template <class AnyWriter>
  static DEVICE void fetch_operands(AnyWriter& writer, const Output& output, const int (&rows)[2], int n_tile) {
    FOR_EACH(i, 2) writer.rows[i] = rows[i];
    writer.fetch_constants(output, n_tile * Tile::kN, threadIdx.x % 32);
    writer.fetch_activations(output);
  }

  template <int kCount>
  static DEVICE void multiply(typename Writer::Sums& sums, AFragment (&a)[kCount], u32 b, bool adds) {
    Mma::template multiply<Tile>(sums[0], a, b, adds);
  }

  /// Runs the epilogue, and leaves its results as the next GEMM's A.
  static DEVICE void hand_on(Rounder& writer, const Output& output, const typename Writer::Sums& sums,
                             AFragment* fragments) {
    ReluWatch watch;
    FOR_EACH(run, Writer::kRuns) FOR_EACH(row, 2) {
      place_run(writer.round(output, sums, run, row, 0, watch), run, row, fragments);
    }
    output.epilogue.report(watch);
  }
};

struct NoLink {
  static constexpr bool kExists = false;
  using Epilogue = Absent;
  static constexpr int kFragments = 0;
};

/// The main loop of a chain without a head.
template <class Shape, int M, class Consumers_>
struct NoMainloop {
  using Tile = TmaTile<Shape, M, Shape::kColumns, Shape::kChannels>;
  using Schedule = PersistentSchedule<Tile, 1, 1, Raster::kAlongN>;
  using Consumers = Consumers_;
  using Cursor = RingCursor<1>;
  static constexpr int kRingBytes = 0;
  static constexpr int kBarrierBytes = 0;

  const Schedule& schedule;
  u32 ring;
  u32 barriers;

  DEVICE void init_barriers() const {}
};

/// A thread's two rows of a matrix of 16-bit elements, on their way from memory to being A.
template <int kChannels>
struct LoadedRows {
  static constexpr int kRuns = divide_up(kChannels, 32);
  static constexpr int kFragments = 2 * kRuns;

  RoundedRun runs[kRuns > 0 ? kRuns : 1][2];

  DEVICE void fetch(const void* matrix, i64 stride, const int (&rows)[2]) {
    FOR_EACH(run, kRuns) FOR_EACH(row, 2) {
      const int channel = 32 * run + threadIdx.x % 4 * 8;
      const u16* const from = static_cast<const u16*>(matrix) + max(rows[row], 0) * stride + channel;
      const bool has_channel = kChannels % 32 == 0 || channel < kChannels;
      runs[run][row] = has_channel ? *reinterpret_cast<const RoundedRun*>(from) : RoundedRun{};
    }
  }

  DEVICE void place(AFragment* fragments) const {
    FOR_EACH(run, kRuns) FOR_EACH(row, 2) place_run(runs[run][row], run, row, fragments);
  }
};

/// The weights of `kChunks` chunks, which each tile needs in turn. With a slot for each, they are loaded once.
template <int kChunks_, int kChunkBytes, int kSlots, int kReadingWarps>
struct WeightRing {
  using Cursor = RingCursor<kSlots>;
  static constexpr int kChunks = kChunks_;
  static constexpr bool kIsResident = kSlots == kChunks;
  static constexpr int kAllBytes = kChunks * kChunkBytes;
  static constexpr int kRingBytes = kSlots * kChunkBytes;
  static constexpr int kBarrierBytes = 2 * kSlots * 8;

  u32 ring;
  u32 barriers;

  /// By all threads, which must then synchronise.
  DEVICE void init_barriers() const {
    if (threadIdx.x >= kSlots) return;
    init_barrier(full(threadIdx.x), 1);
    init_barrier(empty(threadIdx.x), kReadingWarps);
    publish_barriers();
  }

  /// By one thread, which need not wait for the previous kernel.
  DEVICE void produce(const char* weights, u32 tiles) const {
    Cursor cursor;
#pragma unroll 1
    for (u32 i = 0; i < (kIsResident ? 1 : tiles) * kChunks; ++i, cursor.advance()) {
      if (i == kSlots && blockIdx.x == 0) {
#pragma unroll 1
        for (int chunk = kSlots; chunk < kChunks; ++chunk) prefetch_into_l2(weights + chunk * kChunkBytes, kChunkBytes);
      }
      wait_for_phase(empty(cursor.stage), cursor.lap ^ 1);
      arrive_expecting(full(cursor.stage), kChunkBytes);
      copy_bytes<false>(slot(cursor), weights + i % kChunks * kChunkBytes, kChunkBytes, full(cursor.stage));
    }
  }

  /// Gives the address of the weights, once they are there.
  DEVICE u32 await(const Cursor& cursor) const {
    wait_for_phase(full(cursor.stage), kIsResident ? 0 : cursor.lap);
    return slot(cursor);
  }

  DEVICE void release(const Cursor& cursor) const {
    if (!kIsResident && threadIdx.x % 32 == 0) arrive(empty(cursor.stage));
  }

 private:
  DEVICE u32 slot(const Cursor& cursor) const { return ring + cursor.stage * kChunkBytes; }
  DEVICE u32 full(int stage) const { return barriers + stage * 8; }
  DEVICE u32 empty(int stage) const { return full(kSlots + stage); }
};

}  // namespace kernels
