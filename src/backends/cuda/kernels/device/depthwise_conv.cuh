// Depthwise convolutions. A thread makes `kTileHeight` by `kTileWidth` output pixels of `kLanes` channels, from one
// pass over the patch beneath them. Neighbouring threads take neighbouring channels, and sums are in f32.
#pragma once

#include "backends/cuda/kernels/device/warp.cuh"

namespace kernels {

constexpr int kLanes = Epilogue::kWidth;
constexpr int kVectors = kColumns / kLanes;
constexpr int kTaps = kKernelHeight * kKernelWidth;
constexpr int kPatchHeight = (kTileHeight - 1) * kStrideY + (kKernelHeight - 1) * kDilationY + 1;
constexpr int kPatchWidth = (kTileWidth - 1) * kStrideX + (kKernelWidth - 1) * kDilationX + 1;

using Vector = Pack<u32, kLanes / 2>;
using Sums = float[kTileHeight][kTileWidth][kLanes];

DEVICE float lane_of(const Vector& vector, int lane) { return element_of(vector[lane / 2], lane % 2); }

/// The tap through which an output sees a position of the patch, along one axis, or -1.
DEVICE constexpr int tap_between(int position, int output, int stride, int dilation, int taps) {
  const int distance = position - output * stride;
  return distance >= 0 && distance % dilation == 0 && distance / dilation < taps ? distance / dilation : -1;
}

/// A small kernel's weights are fetched while the previous kernel runs. Those of a large one would not fit in
/// registers, and are read as they are used.
struct Weights {
  static constexpr bool kAreHeld = kTaps * kLanes <= 100;

  const Vector* first;
  Vector held[kAreHeld ? kTaps : 1];

  DEVICE explicit Weights(const Vector* first) : first(first) {
    if constexpr (kAreHeld) FOR_EACH(tap, kTaps) held[tap] = first[tap * kVectors];
  }
  DEVICE Vector operator[](int tap) const { return kAreHeld ? held[tap] : first[tap * kVectors]; }
};

DEVICE void add_line(Sums& sums, const Vector (&line)[kPatchWidth], int patch_y, const Weights& weights) {
  FOR_EACH(y, kTileHeight) {
    const int tap_y = tap_between(patch_y, y, kStrideY, kDilationY, kKernelHeight);
    if (tap_y < 0) continue;
    FOR_EACH(tap_x, kKernelWidth) {
      const Vector weight = weights[tap_y * kKernelWidth + tap_x];
      FOR_EACH(x, kTileWidth) {
        const Vector& pixel = line[x * kStrideX + tap_x * kDilationX];
        FOR_EACH(lane, kLanes) sums[y][x][lane] = fmaf(lane_of(pixel, lane), lane_of(weight, lane), sums[y][x][lane]);
      }
    }
  }
}

struct Tile {
  int vector;
  int image;
  int y;
  int x;

  DEVICE Tile(const Sizes& sizes, u32 number) {
    const u32 across = divide_up(sizes.output_width, kTileWidth);
    const u32 down = divide_up(sizes.output_height, kTileHeight);
    vector = number % kVectors;
    x = number / kVectors % across * kTileWidth;
    y = number / kVectors / across % down * kTileHeight;
    image = number / kVectors / across / down;
  }

  DEVICE bool has(const Sizes& sizes, int dy, int dx) const {
    return (sizes.output_height % kTileHeight == 0 || y + dy < sizes.output_height) &&
           (sizes.output_width % kTileWidth == 0 || x + dx < sizes.output_width);
  }

  /// The output row of a pixel of the tile, or that of its first for one outside.
  DEVICE int row(const Sizes& sizes, int dy, int dx) const {
    const int first = (image * sizes.output_height + y) * sizes.output_width + x;
    return has(sizes, dy, dx) ? first + dy * sizes.output_width + dx : first;
  }
};

DEVICE void add_patch(Sums& sums, const Vector* images, const Sizes& sizes, const Tile& tile, const Weights& weights) {
  const int top = tile.y * kStrideY - kPadTop;
  const int left = tile.x * kStrideX - kPadLeft;
  const Vector* corner =
      images + (((i64)tile.image * sizes.height + top) * sizes.width + left) * kVectors + tile.vector;
  FOR_EACH(y, kPatchHeight) {
    Vector line[kPatchWidth];
    FOR_EACH(x, kPatchWidth) {
      line[x] = {};
      if ((u32)(top + y) < sizes.height && (u32)(left + x) < sizes.width) {
        line[x] = corner[((i64)y * sizes.width + x) * kVectors];
      }
    }
    add_line(sums, line, y, weights);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    KERNEL_NAME(const Vector* images, const Vector* all_weights, const Sizes sizes, const Epilogue epilogue) {
  const Tile tile(sizes, blockIdx.x * kThreads + threadIdx.x);
  if (tile.image >= sizes.images) return;
  const Weights weights(all_weights + tile.vector);
  const int column = tile.vector * kLanes;
  Epilogue::Loaded operands[kTileHeight][kTileWidth];
  FOR_EACH(y, kTileHeight) FOR_EACH(x, kTileWidth) {
    if (x + y > 0 && Epilogue::kConstantsIgnoreRow) {
      operands[y][x] = operands[0][0];
    } else {
      epilogue.load_constants(0, tile.row(sizes, y, x), column, operands[y][x]);
    }
  }
  await_producers();
  release_dependents();

  FOR_EACH(y, kTileHeight)
  FOR_EACH(x, kTileWidth) epilogue.load_activations(0, tile.row(sizes, y, x), column, operands[y][x]);
  Sums sums = {};
  add_patch(sums, images, sizes, tile, weights);
  FOR_EACH(y, kTileHeight) FOR_EACH(x, kTileWidth) {
    if (tile.has(sizes, y, x)) epilogue.finish(0, tile.row(sizes, y, x), column, sums[y][x], operands[y][x]);
  }
}

}  // namespace kernels
