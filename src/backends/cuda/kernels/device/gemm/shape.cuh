// The sizes of an implicit GEMM and of its tiles, as types. Every other part of a kernel is a template over these.
#pragma once

#include "backends/cuda/kernels/device/ampere.cuh"

namespace kernels {

/// How a convolution's window moves along one spatial axis.
template <int Kernel = 1, int Stride = 1, int Dilation = 1, int Pad = 0>
struct Axis {
  static constexpr int kKernel = Kernel;
  static constexpr int kStride = Stride;
  static constexpr int kDilation = Dilation;

  /// Where the window of that output starts.
  static DEVICE int corner(u32 output) { return (int)output * Stride - Pad; }
  /// How many positions that many neighbouring outputs read between them.
  static DEVICE constexpr int patch(int outputs) { return (outputs - 1) * Stride + (Kernel - 1) * Dilation + 1; }
};

/// A convolution with `Rank` spatial axes, the last of z, y and x. Rank 0 is a matrix, whose rows lie along x.
/// M counts the output pixels, N the `Columns` of a group, and K its `Channels` under each tap. `RunSizes` holds the
/// sizes that may only be known at run time.
template <class RunSizes, int ElementBytes, int Rank, int Groups, int Channels, int Columns, class AxisX = Axis<>,
          class AxisY = Axis<>, class AxisZ = Axis<>, int PixelStride = 0>
struct GemmShape {
  using Sizes = RunSizes;
  using X = AxisX;
  using Y = AxisY;
  using Z = AxisZ;
  static constexpr int kElementBytes = ElementBytes;
  static constexpr int kRank = Rank;
  static constexpr int kGroups = Groups;
  static constexpr int kChannels = Channels;
  static constexpr int kColumns = Columns;
  static constexpr int kPixelStride = PixelStride;  ///< Of a convolution's input, in elements.
  static constexpr int kTaps = Z::kKernel * Y::kKernel * X::kKernel;
};

/// A pixel of the output.
struct Pixel {
  u32 image;
  u32 z;
  u32 y;
  u32 x;

  /// The one that is row `m` of a GEMM in which a line of pixels has `line_rows` rows.
  template <class Sizes>
  static DEVICE Pixel of_row(const Sizes& sizes, u32 m, u32 line_rows) {
    const u32 line = m / line_rows;
    const u32 plane = line / sizes.output_height;
    return {plane / sizes.output_depth, plane % sizes.output_depth, line % sizes.output_height, m % line_rows};
  }
};

/// Each group's columns are padded to whole tiles, and the tiles along N are numbered through all the groups.
template <class Gemm, int M, int N, int K>
struct TileShape {
  using Shape = Gemm;
  using Sizes = typename Gemm::Sizes;
  static constexpr int kM = M;
  static constexpr int kN = N;
  static constexpr int kK = K;
  static constexpr int kRowBytes = K * Gemm::kElementBytes;
  static constexpr int kGroupTiles = divide_up(Gemm::kColumns, N);
  static constexpr int kNTiles = Gemm::kGroups * kGroupTiles;

  static DEVICE int first_channel(u32 n_tile) { return Gemm::kGroups > 1 ? n_tile / kGroupTiles * Gemm::kChannels : 0; }
};

struct TilePosition {
  int batch;
  int first_row;
  int n_tile;
};

/// Whatever its type, an MMA instruction takes this much of a row of A and of a column of B.
constexpr int kMmaBytes = 32;

}  // namespace kernels
