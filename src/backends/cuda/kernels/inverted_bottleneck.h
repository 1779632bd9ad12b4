// How `device/inverted_bottleneck.cuh` tiles a depthwise convolution and the pointwise ones around it.
#pragma once

#include "backends/cuda/kernels/region_tactics.h"
#include "backends/cuda/kernels/tiling.h"

namespace temper::cuda {

/// The layers of a region on a GPU, with the sizes to be fastest at. It refers to the region's parts.
struct Bottleneck {
  const GpuInfo& gpu;
  std::optional<Gemm> expand;
  Gemm depthwise;  ///< Between two GEMMs back to back, it has one tap and no weights.
  std::optional<Gemm> project;
  int64_t images = 0;
  int64_t output_height = 0;
  int64_t output_width = 0;
  double traffic_bytes = 0;
  std::array<double, 3> epilogue_operations = {};  ///< By layer.

  bool convolves() const { return depthwise.weights != nullptr; }
};

class BottleneckScheme {
 public:
  struct Tiling {
    int height = 1;  ///< Of a block's tile of output pixels.
    int width = 1;
    int strip_height = 1;  ///< Of a thread's.
    int strip_width = 1;
    int chunk = 16;
    int warps = 4;
    int splits = 1;
    int stages = 1;
    int blocks = 1;  ///< That fit on a multiprocessor.

    static void fields(auto& self, auto&& visit) {
      visit("height", self.height);
      visit("width", self.width);
      visit("strip_height", self.strip_height);
      visit("strip_width", self.strip_width);
      visit("chunk", self.chunk);
      visit("warps", self.warps);
      visit("splits", self.splits);
      visit("stages", self.stages);
      visit("blocks", self.blocks);
    }
  };

  BottleneckScheme(const Bottleneck& layers, const Tiling& tiling);

  // In inverted_bottleneck.cpp.
  bool fits() const;
  RegionKernelSpec spec() const;

  // In inverted_bottleneck_search.cpp.
  static std::vector<Option> options(const Bottleneck& layers);
  double estimate_us() const;
  /// What a warp issues for the depthwise layer of one chunk.
  double convolving_instructions() const;

  int64_t chunks() const { return ceil_div(layers_.depthwise.groups, tiling_.chunk); }
  int64_t block_chunks() const { return ceil_div(chunks(), tiling_.splits); }

 private:
  /// A pointwise layer of one chunk, as `WarpProduct` divides it among the warps, in units of 16.
  struct Product {
    int64_t slabs = 0;
    int64_t groups = 0;
    int64_t steps = 0;
    int column_warps = 1;
    int64_t warp_slabs = 0;
    int64_t warp_groups = 0;

    static Product of(int64_t rows, int64_t columns, int64_t depth, int warps);
    int64_t sums() const { return 8 * warp_slabs * warp_groups; }
    int64_t weight_bytes() const { return 512 * steps * groups; }
  };

  int threads() const { return kWarpThreads * tiling_.warps; }
  int64_t tile_pixels() const { return int64_t{tiling_.height} * tiling_.width; }
  int64_t tap_bytes() const { return layers_.convolves() ? int64_t{4} * layers_.depthwise.taps() * tiling_.chunk : 0; }
  int64_t weight_bytes() const { return expansion_.weight_bytes() + tap_bytes() + projection_.weight_bytes(); }
  int64_t partial_bytes() const;
  int64_t shared_bytes() const;
  int64_t registers() const;
  PackedWeights pack() const;

  const Bottleneck& layers_;
  Tiling tiling_;
  int window_height_;
  int window_width_;
  Product expansion_;
  Product projection_;
};

}  // namespace temper::cuda
