// A loader of A for `warp_gemm.cuh`: the block's threads gather the windows of a convolution, or the rows of a matrix,
// `kVectorBytes` at a time. So any number of channels will do.
#pragma once

#include "backends/cuda/kernels/device/gemm/shape.cuh"

namespace kernels {

template <class Tile, int kThreads, int kVectorBytes>
struct GatherLoader {
  using Shape = typename Tile::Shape;
  using Sizes = typename Tile::Sizes;
  using X = typename Shape::X;
  using Y = typename Shape::Y;
  using Z = typename Shape::Z;
  /// The padding spreads eight rows over all the banks.
  using Stage = char[Tile::kM][Tile::kRowBytes + 16];

  static constexpr int kPixelBytes = Shape::kChannels * Shape::kElementBytes;
  // A thread gathers the same vector of every `kRowStep`th row.
  static constexpr int kRowVectors = Tile::kRowBytes / kVectorBytes;
  static constexpr int kRowStep = kThreads / kRowVectors;
  static constexpr int kThreadRows = divide_up(Tile::kM, kRowStep);

  const char* corners[kThreadRows];
  int fronts[kThreadRows];
  int tops[kThreadRows];  ///< For a row past the last, below the image.
  int lefts[kThreadRows];

  DEVICE GatherLoader(const char* images, const Sizes& sizes, const TilePosition& tile) {
    images += Tile::first_channel(tile.n_tile) * Shape::kElementBytes;
    FOR_EACH(i, kThreadRows) {
      const u32 row = tile.first_row + i * kRowStep + threadIdx.x / kRowVectors;
      const Pixel pixel = Shape::kRank > 0 ? Pixel::of_row(sizes, row, sizes.output_width) : Pixel{0, 0, 0, row};
      const int top = Y::corner(pixel.y);
      fronts[i] = Z::corner(pixel.z);
      tops[i] = row < sizes.rows ? top : sizes.height;
      lefts[i] = X::corner(pixel.x);
      const i64 plane = (i64)pixel.image * sizes.depth + fronts[i];
      corners[i] = images + ((plane * sizes.height + top) * sizes.width + lefts[i]) * sizes.pixel_stride_bytes;
    }
  }

  DEVICE void load(Stage& stage, const Sizes& sizes, int step) const {
    for_each_vector(sizes, step, [&](int i, const char* from, bool is_present) {
      copy_async<kVectorBytes>(address(stage, i), from, is_present);
    });
  }

  /// Without cp.async, a load has two halves, with other work between them.
  using Staged = StagedCopy<kVectorBytes>[kThreadRows];

  DEVICE void fetch(Staged& staged, const Sizes& sizes, int step) const {
    for_each_vector(sizes, step, [&](int i, const char* from, bool is_present) { staged[i].fetch(from, is_present); });
  }

  static DEVICE void store(Stage& stage, const Staged& staged) {
    FOR_EACH(i, kThreadRows) {
      if (has_row(i)) staged[i].store(address(stage, i));
    }
  }

 private:
  static DEVICE int row(int i) { return i * kRowStep + threadIdx.x / kRowVectors; }
  static DEVICE bool has_row(int i) { return Tile::kM % kRowStep == 0 || row(i) < Tile::kM; }
  static DEVICE u32 place() { return threadIdx.x % kRowVectors * kVectorBytes; }
  static DEVICE u32 address(Stage& stage, int i) { return shared_address(&stage[row(i)][place()]); }

  template <class Visit>
  DEVICE void for_each_vector(const Sizes& sizes, int step, Visit visit) const {
    const u32 k_bytes = step * Tile::kRowBytes + place();
    const u32 tap = Shape::kRank > 0 ? k_bytes / kPixelBytes : 0;
    const u32 line = tap / X::kKernel;
    const int dz = Shape::kRank == 3 ? line / Y::kKernel * Z::kDilation : 0;
    const int dy = (Shape::kRank == 3 ? line % Y::kKernel : line) * Y::kDilation;
    const int dx = tap % X::kKernel * X::kDilation;
    const i64 offset =
        (((i64)dz * sizes.height + dy) * sizes.width + dx) * sizes.pixel_stride_bytes + (k_bytes - tap * kPixelBytes);
    FOR_EACH(i, kThreadRows) {
      if (!has_row(i)) break;
      const bool is_present = k_bytes < Shape::kTaps * kPixelBytes && (u32)(fronts[i] + dz) < sizes.depth &&
                              (u32)(tops[i] + dy) < sizes.height && (u32)(lefts[i] + dx) < sizes.width;
      visit(i, corners[i] + offset, is_present);
    }
  }
};

}  // namespace kernels
