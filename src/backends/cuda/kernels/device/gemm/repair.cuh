// Merged groups and uneven phases put zeros into B that the convolution does not have. An infinity or a NaN in A turns
// such a zero into a NaN, in an output that should not have seen it. So a thread whose sums include a NaN makes them
// again from the convolution's own taps and channels, by FMA.
#pragma once

#include "backends/cuda/device/elements.cuh"
#include "backends/cuda/kernels/device/gemm/shape.cuh"

namespace kernels {

/// The operands as the step has them.
struct UnpackedOperands {
  const void* images;
  const void* weights;
};

struct NoRepair {
  static constexpr bool kIsNeeded = false;
};

/// The taps of an ordinary convolution along an axis.
template <class Axis>
struct OwnTaps {
  static constexpr u32 kPhases = 1;
  static constexpr int kKernel = Axis::kKernel;
  static DEVICE int of(int tap, u32 /*phase*/) { return tap; }
};

/// Those of a transposed convolution with that kernel, stride and dilation.
template <class Axis, int Kernel, int Stride, int Dilation>
struct TransposedTaps {
  static constexpr u32 kPhases = Stride;
  static constexpr int kKernel = Kernel;
  /// The one that is the GEMM's `tap` in that phase, or -1.
  static DEVICE int of(int tap, u32 phase) {
    const int distance = (Axis::kKernel - 1 - tap) * Axis::kDilation * Stride + phase % Stride;
    return distance % Dilation == 0 && distance / Dilation < Kernel ? distance / Dilation : -1;
  }
};

template <class Tile, class Image, class Weight, int kMergedGroups, class TapsX, class TapsY, class TapsZ>
struct DirectConvRepair {
  using Shape = typename Tile::Shape;
  using X = typename Shape::X;
  using Y = typename Shape::Y;
  using Z = typename Shape::Z;
  static constexpr bool kIsNeeded = true;

  /// The element of the GEMM at that row and padded column.
  static DEVICE float sum(const UnpackedOperands& operands, const typename Tile::Sizes& sizes, u32 row, u32 column) {
    constexpr u32 kPadded = Tile::kGroupTiles * Tile::kN;
    constexpr u32 kFilters = Shape::kColumns / (TapsX::kPhases * TapsY::kPhases * TapsZ::kPhases);
    constexpr int kChannels = Shape::kChannels / kMergedGroups;
    const u32 phase = column % kPadded / kFilters;
    const u32 filter = column / kPadded * kFilters + column % kPadded % kFilters;
    const Image* images = static_cast<const Image*>(operands.images) + filter / (kFilters / kMergedGroups) * kChannels;
    const Pixel pixel = Pixel::of_row(sizes, row, sizes.output_width);
    float total = 0;
#pragma unroll 1
    for (int tap = 0; tap < Shape::kTaps && total == total; ++tap) {
      const int dx = tap % X::kKernel, dy = tap / X::kKernel % Y::kKernel, dz = tap / X::kKernel / Y::kKernel;
      const u32 x = X::corner(pixel.x) + dx * X::kDilation;
      const u32 y = Y::corner(pixel.y) + dy * Y::kDilation;
      const u32 z = Z::corner(pixel.z) + dz * Z::kDilation;
      const int own_x = TapsX::of(dx, phase);
      const int own_y = TapsY::of(dy, phase / TapsX::kPhases);
      const int own_z = TapsZ::of(dz, phase / TapsX::kPhases / TapsY::kPhases);
      if (x >= sizes.width || y >= sizes.height || z >= sizes.depth || (own_x | own_y | own_z) < 0) continue;
      const i64 source = (((i64)pixel.image * sizes.depth + z) * sizes.height + y) * sizes.width + x;
      const i64 own = (((i64)filter * TapsZ::kKernel + own_z) * TapsY::kKernel + own_y) * TapsX::kKernel + own_x;
      const Image* a = images + source * Shape::kPixelStride;
      const Weight* b = static_cast<const Weight*>(operands.weights) + own * kChannels;
#pragma unroll 1
      for (int channel = 0; channel < kChannels; ++channel) total = fmaf(widen(a[channel]), widen(b[channel]), total);
    }
    return total;
  }
};

}  // namespace kernels
