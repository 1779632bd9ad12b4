// The loaders of `tma_mainloop.cuh`, which bring an operand into shared memory with TMA. A loader is made at a step of
// a tile, and has:
//
//   Source                       its kernel parameter
//   kBytes, kStageBytes          what a step delivers, and the room that it takes
//   load(source, to, barrier)    requests the step, and moves on to the next
//   describe(address)            a stage as a wgmma descriptor
//   offset(tap, k)               the bytes from there to what the `k`th MMA of a tap reads; rows are `kRowBytes` apart
//
// A loader of B also says whether it `kIsPacked`: constant, with its columns permuted for `TileWriter`.
#pragma once

#include "backends/cuda/kernels/device/gemm/schedule.cuh"
#include "backends/cuda/kernels/device/hopper.cuh"

namespace kernels {

/// The windows of a convolution, as A. Padding arrives as zeros.
template <class Tile>
struct Im2colLoader {
  using Source = TensorMap;
  using Shape = typename Tile::Shape;
  using X = typename Shape::X;
  using Y = typename Shape::Y;
  using Z = typename Shape::Z;
  static constexpr int kBytes = (Tile::kM + Tile::kHalo) * Tile::kRowBytes;
  static constexpr int kStageBytes = divide_up(kBytes, 1024) * 1024;

  int x, y, z, image;  // The corner of the tile's first window.
  int dx, dy, dz;      // The tap.
  int first_channel;
  int channel;

  DEVICE Im2colLoader(const typename Tile::Sizes& sizes, const TilePosition& tile, u32 step) {
    const Pixel pixel = Pixel::of_row(sizes, tile.first_row, sizes.line_rows);
    x = X::corner(pixel.x), y = Y::corner(pixel.y), z = Z::corner(pixel.z), image = pixel.image;
    const u32 tap = step / Tile::kChunks * Tile::kTaps;
    dx = tap % X::kKernel * X::kDilation;
    dy = tap / X::kKernel % Y::kKernel * Y::kDilation;
    dz = tap / X::kKernel / Y::kKernel * Z::kDilation;
    first_channel = Tile::first_channel(tile.n_tile);
    channel = step % Tile::kChunks * Tile::kK;
  }

  /// Keeps the compiler from putting the divisions off until after a wait.
  template <bool kStartsMidway>
  DEVICE void settle() {
    asm volatile("" : "+r"(x), "+r"(y), "+r"(image));
    if constexpr (kStartsMidway) asm volatile("" : "+r"(dx), "+r"(dy), "+r"(channel));
  }

  DEVICE void load(const Source& map, u32 to, u32 barrier) {
    const int c = first_channel + channel;
    if constexpr (Shape::kRank == 1) tma_load_im2col(to, map, c, x, image, dx, barrier);
    if constexpr (Shape::kRank == 2) tma_load_im2col(to, map, c, x, y, image, dx, dy, barrier);
    if constexpr (Shape::kRank == 3) tma_load_im2col(to, map, c, x, y, z, image, dx, dy, dz, barrier);
    channel += Tile::kK;
    if (Tile::kChunks > 1 && channel < Shape::kChannels) return;
    channel = 0;
    dx += Tile::kTaps * X::kDilation;
    if (Tile::kTaps < X::kKernel && dx < X::kKernel * X::kDilation) return;
    dx = 0;
    dy += Y::kDilation;
    if (Shape::kRank < 3 || dy < Y::kKernel * Y::kDilation) return;
    dy = 0;
    dz += Z::kDilation;
  }

  static DEVICE u64 describe(u32 address) { return describe_matrix<Tile::kRowBytes>(address); }
  static DEVICE constexpr int offset(int tap, int k) { return tap * X::kDilation * Tile::kRowBytes + k * kMmaBytes; }
};

enum class Operand { kA, kB };
/// The axis along which a matrix's elements are neighbours.
enum class Major { kK, kMN };

/// A strided matrix, read in place. The batch has an outer and an inner axis, along either of which it may be the same.
template <class Tile, Operand kOperand, Major kMajor = Major::kK, bool kHasOuter = false, bool kHasInner = false>
struct MatrixLoader {
  using Source = TensorMap;
  static constexpr bool kIsPacked = false;
  static constexpr bool kIsResident = false;
  static constexpr int kRows = kOperand == Operand::kA ? Tile::kM : Tile::kN;
  static constexpr int kBytes = kRows * Tile::kRowBytes;
  static constexpr int kStageBytes = kBytes;
  /// An MN-major matrix, which has 16-bit elements, lies in panels of 64 rows: 128 bytes for each k.
  static constexpr int kPanelBytes = 64 * Tile::kRowBytes;

  int row;
  int k;
  int outer = 0;
  int inner = 0;

  DEVICE MatrixLoader(const typename Tile::Sizes& sizes, const TilePosition& tile, u32 step)
      : row(kOperand == Operand::kA ? tile.first_row : tile.n_tile * Tile::kN), k(step * Tile::kK) {
    if constexpr (kHasOuter) outer = (u32)tile.batch / sizes.inner_batches;
    if constexpr (kHasInner) inner = (u32)tile.batch % sizes.inner_batches;
  }

  template <bool kStartsMidway>
  DEVICE void settle() {
    asm volatile("" : "+r"(row));
    if constexpr (kStartsMidway) asm volatile("" : "+r"(k));
  }

  DEVICE void load(const Source& map, u32 to, u32 barrier) {
    if constexpr (kMajor == Major::kK) {
      load_box(map, to, k, row, barrier);
    } else {
      FOR_EACH(panel, kRows / 64) load_box(map, to + panel * kPanelBytes, row + panel * 64, k, barrier);
    }
    k += Tile::kK;
  }

  static DEVICE u64 describe(u32 address) {
    if constexpr (kMajor == Major::kK) return describe_matrix<Tile::kRowBytes>(address);
    return describe_matrix<128>(address) | kPanelBytes / 16 << 16;
  }
  static DEVICE constexpr int offset(int, int k) { return k * (kMajor == Major::kK ? kMmaBytes : 16 * 128); }

 private:
  DEVICE void load_box(const Source& map, u32 to, int along, int line, u32 barrier) const {
    if constexpr (kHasOuter || kHasInner) {
      tma_load_box(to, map, along, line, inner, outer, barrier);
    } else {
      tma_load_box(to, map, along, line, barrier);
    }
  }
};

/// Constant weights as B, packed in the order and the swizzle in which they are used. A tap has `kParts` matrices: the
/// high and the low part of split floats. With `kMulticast` 2, each block of a cluster loads half a step for both.
/// `IsResident`: a block only meets one tile of columns, and keeps all its steps in shared memory. `kIsStreamed`: the
/// weights are read in one round, so L2 may give them up first.
template <class Tile, int kParts, int kMulticast, bool IsResident, bool kIsStreamed, int kPrefetchSteps>
struct PackedLoader {
  using Source = const char*;
  static constexpr bool kIsPacked = true;
  static constexpr bool kIsResident = IsResident;
  static constexpr int kPartBytes = Tile::kN * Tile::kRowBytes;
  static constexpr int kBytes = Tile::kTaps * kParts * kPartBytes;
  static constexpr int kStageBytes = kBytes;

  i64 next_byte;

  DEVICE PackedLoader(const typename Tile::Sizes&, const TilePosition& tile, u32 step)
      : next_byte(((i64)tile.n_tile * Tile::kSteps + step) * kBytes) {}

  DEVICE void load(Source weights, u32 to, u32 barrier) {
    if constexpr (kMulticast == 1) {
      copy_bytes<kIsStreamed>(to, weights + next_byte, kBytes, barrier);
    } else {
      const int share = blockIdx.x % kMulticast * (kBytes / kMulticast);
      multicast_bytes(to + share, weights + next_byte + share, kBytes / kMulticast, barrier, kMulticast);
    }
    next_byte += kBytes;
  }

  /// Calls the next steps into L2.
  DEVICE void prefetch(Source weights, int steps_left) const {
#pragma unroll 1
    for (int i = 0; i < min(steps_left, kPrefetchSteps); ++i)
      prefetch_into_l2(weights + next_byte + i * kBytes, kBytes);
  }

  static DEVICE u64 describe(u32 address) { return describe_matrix<Tile::kRowBytes>(address); }
  static DEVICE constexpr int offset(int tap, int k, int part = 0) {
    return (tap * kParts + part) * kPartBytes + k * kMmaBytes;
  }
};

}  // namespace kernels
