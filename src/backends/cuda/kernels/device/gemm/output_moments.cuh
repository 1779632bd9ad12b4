// The mean and variance of what a GEMM stores, for a group norm that reads it.
//
// A *cell* is `cell_channels` neighbouring channels, which lie in one group and in one thread. A warp measures its rows
// of each cell in two passes over its registers, so no mean can cancel the variance. It writes a *line* of the cells'
// moments for each image that its tile touches and each phase of a transposed convolution. Every line is written, and
// each element by one thread, so there is nothing to clear and nothing atomic. `merge_moments.cuh` reads them.
//
// The sizes also have `tile_rows`, the `row_warps` that share them, `measured_images`, an image's `image_rows` in the
// GEMM and `measured_pixels` in memory, `measured_channels` and `phases`. The epilogue's `out1` is for the moments, and
// its `out2` for how many rows each line has.
#pragma once

#include "backends/cuda/kernels/device/gemm/destination.cuh"

namespace kernels {

/// Over the eight lanes that have the same columns.
DEVICE float sum_over_rows(float value) {
  FOR_EACH(stage, 3) value += __shfl_xor_sync(~0u, value, 4 << stage);
  return value;
}

/// One warp's part of one image. A thread has `kRows` rows.
template <class Output, int kRows>
struct OutputMoments {
  using Sizes = typename Output::Sizes;
  using Result = typename Output::Epilogue::Result;
  static constexpr int kWidth = Output::Epilogue::kWidth;
  static constexpr int kCell = Sizes::cell_channels;
  static constexpr int kCells = kWidth / kCell;

  const Output& output;
  u32 first_pixel;
  u32 first_line;
  float row_count;

  /// Calls `visit(moments)` for each image in the tile.
  template <class Visit>
  static DEVICE void for_each_image(const Output& output, u32 first_row, Visit visit) {
    const Sizes& sizes = output.sizes;
    const u32 end = min((first_row + Sizes::tile_rows - 1) / sizes.image_rows + 1, (u32)sizes.measured_images);
#pragma unroll 1
    for (u32 image = first_row / sizes.image_rows; image < end; ++image) {
      // Tiles and images both rise with the rows, so no two pairs that meet have the same sum.
      const u32 slot = (first_row / Sizes::tile_rows + image) * Sizes::row_warps + threadIdx.x / 32 % Sizes::row_warps;
      OutputMoments moments{output, image * sizes.measured_pixels, slot * Sizes::phases};
      visit(moments);
    }
  }

  /// The whole warp must call it, for each of its columns. Only a new phase has other rows than the first column's.
  DEVICE void add(const int (&rows)[kRows], int column, const Result (&results)[kRows], bool is_first) {
    bool is_inside[kRows];
    float values[kRows][kWidth];
    float own_rows = 0;
    FOR_EACH(row, kRows) {
      is_inside[row] = output.place(rows[row], column).row - first_pixel < (u32)output.sizes.measured_pixels;
      own_rows += is_inside[row];
      unpack(values[row], results[row]);
    }
    if (is_first || Sizes::phases > 1) row_count = sum_over_rows(own_rows);
    const float share = __fdividef(1.0F / kCell, fmaxf(row_count, 1));

    const int own_cell = threadIdx.x % 32 / 4;
    Pack<float, 2> kept = {};
    FOR_EACH(cell, kCells) {
      const auto total = [&](auto add_term) {
        float sum = 0;
        FOR_EACH(row, kRows) {
          float next = sum;
          FOR_EACH(i, kCell) next = add_term(next, values[row][cell * kCell + i]);
          if (is_inside[row]) sum = next;
        }
        return sum_over_rows(sum);
      };
      const float mean = total([](float sum, float x) { return sum + x; }) * share;
      const float squares = total([&](float sum, float x) { return fmaf(x - mean, x - mean, sum); });
      if (cell == 0 || cell == own_cell) kept = {mean, squares};
    }

    const Place place = output.place(rows[0], column);
    if (!place.has_column || own_cell >= kCells) return;
    const i64 line = first_line + place.phase;
    auto* const cells = reinterpret_cast<Pack<float, 2>*>(output.epilogue.out1);
    cells[line * (Sizes::measured_channels / kCell) + (u32)place.column / kCell + own_cell] = kept;
    if (place.column == 0 && own_cell == 0) output.epilogue.out2[line] = row_count;
  }
};

}  // namespace kernels
