// How `tma_mainloop.cuh` divides its work: K into steps, and tiles among blocks.
#pragma once

#include "backends/cuda/kernels/device/gemm/shape.cuh"

namespace kernels {

/// A step along K is a chunk of `K` channels under `Taps` neighbouring taps. With several taps, one load of a line of
/// pixels serves them all, each reading it a little further on. The GEMM's rows then run over a line that is longer by
/// the halo, and those that fall in it are dropped.
template <class Gemm, int M, int N, int K, int Taps = 1>
struct TmaTile : TileShape<Gemm, M, N, K> {
  static constexpr int kTaps = Taps;
  static constexpr int kHalo = (Taps - 1) * Gemm::X::kDilation;
  static constexpr int kChunks = divide_up(Gemm::kChannels, K);
  static constexpr int kSteps = Gemm::kTaps / Taps * kChunks;
  static constexpr int kMmasPerTap = divide_up((kChunks == 1 ? Gemm::kChannels : K) * Gemm::kElementBytes, kMmaBytes);

  /// Where a slab of 64 rows starts in a stage of A.
  static DEVICE constexpr int slab_bytes(int slab) { return slab * 64 * TmaTile::kRowBytes; }

  /// Row `m` as it is numbered without the halos, or -1.
  static DEVICE int output_row(const typename Gemm::Sizes& sizes, u32 m) {
    if (m >= sizes.rows) return -1;
    if (Taps == 1) return m;
    const u32 x = m % sizes.line_rows;
    return x < sizes.output_width ? (int)(m / sizes.line_rows * sizes.output_width + x) : -1;
  }
};

/// Which way neighbouring jobs run. They share the larger operand, so that it comes from memory once.
enum class Raster { kAlongN, kAlongM };

/// Persistent blocks: each does steps `first_step` to `end_step` of every `stride`th job from `first_job`. The blocks
/// of a cluster either share one tile's K (`SplitK`), or take tiles of the same columns and share B (`Multicast`).
template <class Tile, int SplitK, int Multicast, Raster kRaster>
struct PersistentSchedule {
  static constexpr int kSplitK = SplitK;
  static constexpr int kMulticast = Multicast;
  static constexpr int kClusterBlocks = SplitK * Multicast;

  int rank;
  u32 first_job;
  u32 stride;
  u32 m_jobs;
  u32 batches;
  u32 jobs;
  int first_step;
  int end_step;

  DEVICE PersistentSchedule(const typename Tile::Sizes& sizes, u32 rows) {
    rank = blockIdx.x % kClusterBlocks;
    first_job = blockIdx.x / kClusterBlocks;
    stride = gridDim.x / kClusterBlocks;
    m_jobs = (rows + Tile::kM * Multicast - 1) / (Tile::kM * Multicast);
    batches = sizes.batches;
    jobs = batches * m_jobs * Tile::kNTiles;
    first_step = SplitK > 1 ? rank * Tile::kSteps / SplitK : 0;
    end_step = SplitK > 1 ? (rank + 1) * Tile::kSteps / SplitK : Tile::kSteps;
  }

  DEVICE TilePosition tile(u32 job) const {
    const u32 batch = batches == 1 ? 0 : job / (m_jobs * Tile::kNTiles);
    job -= batch * m_jobs * Tile::kNTiles;
    const u32 m_job = kRaster == Raster::kAlongM ? job % m_jobs : job / Tile::kNTiles;
    const u32 n_tile = kRaster == Raster::kAlongM ? job / m_jobs : job % Tile::kNTiles;
    return {(int)batch, (int)(m_job * Multicast + (Multicast > 1 ? rank : 0)) * Tile::kM, (int)n_tile};
  }
};

/// The warpgroups that multiply: `Warpgroups` share a tile. With `PingPong` 2 or more, such sets take turns at the
/// tensor cores, so that one's epilogue overlaps the other's main loop. Unless `Registers` is 0, each of their threads
/// grows to that many, and the producer's shrink to `ProducerRegisters`. `SpareRegisters` may hold the epilogue's
/// operands.
template <int Warpgroups, int PingPong, int Registers, int ProducerRegisters, int SpareRegisters>
struct ConsumerLayout {
  static constexpr int kWarpgroups = Warpgroups;
  static constexpr int kPingPong = PingPong;
  static constexpr int kRegisters = Registers;
  static constexpr int kProducerRegisters = ProducerRegisters;
  static constexpr int kSpareRegisters = SpareRegisters;
  static constexpr int kTileWarps = 4 * Warpgroups;
  static constexpr int kTileThreads = 32 * kTileWarps;
};

}  // namespace kernels
