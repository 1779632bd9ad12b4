// Any convolution as a sum of small ones, whose windows are 3 or 3x3 with stride 1, for Winograd's method.
//
// Along a tiled axis, the taps that are a stride apart are taken three at a time, and filled up with zeros. Along any
// other axis they are taken singly. Such a piece of the window reads its own shifted tile of the input, and the pieces'
// channels together make up the K of the GEMMs.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "backends/cpu/gemm/conv_geometry.h"

namespace temper::cpu {

/// Along the axes of a `ConvGeometry`.
using ConvPoint = std::array<int64_t, ConvGeometry::kMostAxes>;

/// What follows from the window alone.
class WindowPieces {
 public:
  /// Nothing if no axis gains from being tiled. The weights have a fixed shape.
  static std::optional<WindowPieces> of(const ConvProblem& conv);

  /// A tile's lines follow each other along `down`, and its pixels along `across`.
  int down() const { return down_; }
  int across() const { return across_; }
  /// How many axes are tiled. With 1, a tile has a single line.
  int rank() const { return rank_; }
  int taps_each() const { return rank_ == 2 ? 9 : 3; }

  int64_t count() const { return std::ssize(first_taps_); }
  const ConvPoint& first_tap(int64_t piece) const { return first_taps_[piece]; }
  /// For `tap_packing`: the first tap of each piece, then the second of each, and so on.
  const Ints& taps() const { return taps_; }

 private:
  int down_ = 0;
  int across_ = 0;
  int rank_ = 1;
  std::vector<ConvPoint> first_taps_;
  Ints taps_;
};

/// The tiles of the output, which have `m` pixels along each tiled axis. With a dilation, the pixels of a tile are that
/// far apart, and tiles interleave.
class WinogradTiles {
 public:
  static constexpr int kLargestSide = 8;

  struct Tile {
    int64_t image = 0;
    ConvPoint first_output{};
  };

  WinogradTiles(const ConvGeometry& conv, const WindowPieces& pieces, int m);

  int64_t count() const { return conv_.images * counts_[0] * counts_[1] * counts_[2]; }
  Tile at(int64_t index) const;

  // The input positions of a tile.
  int side() const { return m_ + 2; }
  int input_lines() const { return pieces_.rank() == 2 ? side() : 1; }
  int positions() const { return input_lines() * side(); }
  /// Gives each position the address of its pixel in `x`, or `zeros` in the padding.
  void find_inputs(const Tile& tile, int64_t piece, const float* x, const float* zeros, const float** pixels) const;

  /// How many of the tile's outputs along an axis lie within the image.
  int64_t outputs_along(int axis, const Tile& tile) const;
  /// Counting the output's pixels through all images.
  int64_t first_row(const Tile& tile) const;
  int64_t row_step(int axis) const;

 private:
  int64_t outputs_each(int axis) const;

  ConvGeometry conv_;
  const WindowPieces& pieces_;
  int m_;
  ConvPoint counts_{};
  ConvPoint input_strides_{};
};

}  // namespace temper::cpu
