// Leaving out the rows of a matrix that its epilogue masks, such as the tokens that pad a batch.
//
// Each block lists the granules of `kGranuleRows` rows that have a needed one. The GEMM then runs over those alone, as
// if they were neighbours, so the work is as even as that of a smaller matrix. A warp of each block fills the rows that
// are not needed.
#pragma once

#include "backends/cuda/kernels/device/gemm/tma_loaders.cuh"

namespace kernels {

struct AllRows {
  static constexpr bool kSkips = false;
};

constexpr int kGranuleRows = 32;

/// Granules beyond the first `kCapacity` count as needed.
template <int kCapacity>
struct NeededRows {
  static constexpr bool kSkips = true;
  static_assert(kCapacity % 32 == 0, "a warp looks at 32 granules");

  struct Table {
    u16 granules[kCapacity];
    u32 ballots[kCapacity / 32];
    int count;
  };
  static DEVICE Table& table() {
    __shared__ Table table;
    return table;
  }

  static DEVICE bool has_needed_row(const u8* needed, int rows, int granule) {
    const int first = granule * kGranuleRows;
    u32 any = 0;
    if (first + kGranuleRows <= rows) {
      const auto words = *reinterpret_cast<const Pack<u32, kGranuleRows / 4>*>(needed + first);
      FOR_EACH(i, kGranuleRows / 4) any |= words[i];
    } else {
#pragma unroll 1
      for (int row = first; row < rows; ++row) any |= needed[row];
    }
    return any != 0;
  }

  /// By all threads. Returns the rows that the GEMM has without the others.
  static DEVICE int list(const u8* needed, int rows) {
    const int all = divide_up(rows, kGranuleRows);
    const int words = divide_up(min(all, kCapacity), 32);
    const int lane = threadIdx.x % 32;
    for (int word = threadIdx.x / 32; word < words; word += blockDim.x / 32) {
      const u32 ballot = __ballot_sync(~0u, has_needed_row(needed, rows, 32 * word + lane));
      if (lane == 0) table().ballots[word] = ballot;
    }
    __syncthreads();
    for (int word = threadIdx.x / 32; word < words; word += blockDim.x / 32) {
      int before = 0;
      for (int i = lane; i < word; i += 32) before += __popc(table().ballots[i]);
      before = __reduce_add_sync(~0u, before);
      const u32 ballot = table().ballots[word];
      if (ballot >> lane & 1) table().granules[before + __popc(ballot & ((1u << lane) - 1))] = 32 * word + lane;
      if (word == words - 1 && lane == 0) table().count = before + __popc(ballot);
    }
    __syncthreads();
    return (table().count + max(all - kCapacity, 0)) * kGranuleRows;
  }

  /// The row of the matrix that is row `m` of the GEMM. After the GEMM's last, it is after the matrix's last.
  static DEVICE int matrix_row(u32 m) {
    const int granule = m / kGranuleRows;
    const int count = table().count;
    return (granule < count ? table().granules[granule] : kCapacity + granule - count) * kGranuleRows +
           m % kGranuleRows;
  }

  /// By one warp of each block.
  template <int kColumns, class Epilogue>
  static DEVICE void fill_others(const Epilogue& epilogue, int rows) {
    constexpr int kRowsAtOnce = 8;
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int first = blockIdx.x * kRowsAtOnce; first < rows; first += gridDim.x * kRowsAtOnce) {
      const bool is_skipped = lane < kRowsAtOnce && first + lane < rows && epilogue.needed_rows()[first + lane] == 0;
#pragma unroll 1
      for (u32 skipped = __ballot_sync(~0u, is_skipped); skipped != 0; skipped &= skipped - 1) {
        for (int column = lane * Epilogue::kWidth; column < kColumns; column += 32 * Epilogue::kWidth)
          epilogue.skip(0, first + __ffs(skipped) - 1, column);
      }
    }
  }
};

/// A K-major matrix as A, of which a tile has the needed granules.
template <class Tile, class Rows>
struct GranuleLoader : MatrixLoader<Tile, Operand::kA> {
  static constexpr int kGranules = Tile::kM / kGranuleRows;
  int first_rows[kGranules];

  DEVICE GranuleLoader(const typename Tile::Sizes& sizes, const TilePosition& tile, u32 step)
      : MatrixLoader<Tile, Operand::kA>(sizes, tile, step) {
    FOR_EACH(i, kGranules) first_rows[i] = Rows::matrix_row(tile.first_row + i * kGranuleRows);
  }

  DEVICE void load(const TensorMap& map, u32 to, u32 barrier) {
    FOR_EACH(i, kGranules) tma_load_box(to + i * kGranuleRows * Tile::kRowBytes, map, this->k, first_rows[i], barrier);
    this->k += Tile::kK;
  }
};

}  // namespace kernels
