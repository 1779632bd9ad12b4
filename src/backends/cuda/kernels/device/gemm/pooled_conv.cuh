// A convolution with the 2x2 max pool that follows it, as a `HopperGemm`.
//
// Its tiles walk pairs of lines. A warpgroup's first slab holds 64 pixels of the upper line, and its second those below
// them. So a thread has a column of each window, and the other is four lanes away.
#pragma once

#include "backends/cuda/kernels/device/gemm/hopper_gemm.cuh"
#include "backends/cuda/kernels/device/gemm/rounding_writer.cuh"

namespace kernels {

/// `Upper` is the `TmaTile` of the upper lines: half the rows, of a convolution with twice the stride along y. The
/// sizes are that one's, but for `rows` and `full_height`, and their `line_rows` are even.
template <class Upper>
struct PairedTile : Upper {
  static constexpr int kM = 2 * Upper::kM;

  /// A stage has all the upper lines, and then the lower ones.
  static DEVICE constexpr int slab_bytes(int slab) {
    return slab % 2 * Im2colLoader<Upper>::kStageBytes + Upper::slab_bytes(slab / 2);
  }

  static DEVICE int output_row(const typename Upper::Sizes& sizes, u32 m) {
    const Pixel pair = Pixel::of_row(sizes, m / 128 * 64 + m % 64, sizes.line_rows);
    const u32 y = 2 * pair.y + m / 64 % 2;
    const bool is_inside = pair.image < sizes.images && y < sizes.full_height && pair.x < sizes.output_width;
    return is_inside ? (int)((pair.image * sizes.full_height + y) * sizes.output_width + pair.x) : -1;
  }
};

template <class Upper>
struct PairedLoader : Im2colLoader<Upper> {
  using Lines = Im2colLoader<Upper>;
  static constexpr int kBytes = 2 * Lines::kBytes;
  static constexpr int kStageBytes = 2 * Lines::kStageBytes;

  DEVICE PairedLoader(const typename Upper::Sizes& sizes, const TilePosition& tile, u32 step)
      : Lines(sizes, {0, tile.first_row / 2, tile.n_tile}, step) {}

  DEVICE void load(const TensorMap& map, u32 to, u32 barrier) {
    Lines lower = *this;
    lower.dy += Lines::Y::kStride / 2;
    Lines::load(map, to, barrier);
    lower.load(map, to + Lines::kStageBytes, barrier);
  }
};

/// The pool's result is the epilogue's `out1`, and has the sizes `pooled_height` and `pooled_width`.
template <class Plain, int kColumns, bool kIsBf16, bool kIsStored>
struct PoolingWriter : RoundingWriter<Plain, kColumns, kIsStored> {
  static_assert(Plain::kRows == 4, "rows 0 and 1 are above rows 2 and 3");
  static constexpr u32 kMinusInfinities = kIsBf16 ? 0xff80ff80 : 0xfc00fc00;

  static DEVICE u32 greater_halves(u32 a, u32 b) {
    if constexpr (kIsBf16) {
      asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    } else {
      asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    }
    return a;
  }

  /// Of the window whose first pixel is that row of the convolution, or -1.
  template <class Sizes>
  static DEVICE int pooled_row(const Sizes& sizes, int row) {
    const u32 line = (u32)row / sizes.output_width;
    const u32 x = (u32)row % sizes.output_width / 2;
    const u32 y = line % sizes.full_height / 2;
    const bool is_inside = row >= 0 && x < sizes.pooled_width && y < sizes.pooled_height;
    return is_inside ? (int)((line / sizes.full_height * sizes.pooled_height + y) * sizes.pooled_width + x) : -1;
  }

  /// Two lanes share two windows. The one with their left columns stores the first, and the other the second.
  template <class Output>
  DEVICE void finish(const Output& output, const typename Plain::Sums& sums) {
    const bool is_right = (threadIdx.x & 4) != 0;
    const int second_window = __shfl_xor_sync(~0u, this->rows[1], 4);
    const int window = pooled_row(output.sizes, is_right ? second_window : this->rows[0]);
    auto* const pooled = output.epilogue.out1 + (i64)window * kColumns;
    ReluWatch watch;
    FOR_EACH(run, Plain::kRuns) {
      RoundedRun pixels[4];
      FOR_EACH(row, 4) pixels[row] = this->round(output, sums, run, row, kMinusInfinities, watch);
      RoundedRun peak;
      FOR_EACH(i, 4) {
        const u32 first = greater_halves(pixels[0][i], pixels[2][i]);
        const u32 second = greater_halves(pixels[1][i], pixels[3][i]);
        peak[i] = greater_halves(is_right ? second : first, __shfl_xor_sync(~0u, is_right ? first : second, 4));
      }
      if (window >= 0 && this->has_column(run)) *reinterpret_cast<RoundedRun*>(pooled + this->column_of(run)) = peak;
    }
    output.epilogue.report(watch);
  }
};

}  // namespace kernels
