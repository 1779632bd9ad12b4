// How `device/attention.cuh` tiles an attention. That file explains the terms.
#pragma once

#include <vector>

#include "backends/cuda/gpu_info.h"
#include "backends/cuda/kernels/attention_operands.h"

namespace temper::cuda {

/// It refers to the GPU's description.
class AttentionLayout {
 public:
  struct Tiling {
    int query_warps = 4;
    int m_tiles = 1;
    int key_warps = 1;
    int mma_warps = 1;  ///< That multiply together: 1 with mma.sync, 4 with wgmma.
    int warp_keys = 64;
    int stages = 2;

    static void fields(auto& self, auto&& visit) {
      visit("query_warps", self.query_warps);
      visit("m_tiles", self.m_tiles);
      visit("key_warps", self.key_warps);
      visit("mma_warps", self.mma_warps);
      visit("warp_keys", self.warp_keys);
      visit("stages", self.stages);
    }
  };

  /// How many blocks divide the keys, and the steps of each.
  struct KeySplit {
    int count = 1;
    int steps = 0;
  };

  /// Those worth considering at these sizes.
  static std::vector<Tiling> tilings(const AttentionProblem& problem, const Bindings& typical);

  AttentionLayout(const GpuInfo& gpu, const AttentionProblem& problem, const Tiling& tiling, bool allow_tf32);

  /// Whether the tiling, whatever it holds, gives a kernel that works.
  bool fits() const;
  double estimate_us(const Bindings& typical) const;
  bool uses_wgmma() const { return tiling_.mma_warps > 1; }
  KernelText source() const;
  LaunchShape shape(const Bindings& bindings) const;

  /// Whether any sizes need the second kernel, which merges a split.
  bool may_split() const { return may_split_; }
  KeySplit key_split(const Bindings& bindings) const;
  int64_t workspace_bytes(const Bindings& bindings) const;
  KernelText merge_source() const;
  LaunchShape merge_shape(const Bindings& bindings) const;

 private:
  /// Of 16 bits, in an element.
  int64_t halves() const { return dtype_size_bytes(problem_.q.dtype) / 2; }
  int threads() const { return kWarpThreads * tiling_.query_warps * tiling_.key_warps; }
  int64_t block_queries() const { return int64_t{16} * tiling_.query_warps * tiling_.m_tiles; }
  int64_t step_keys() const { return int64_t{tiling_.key_warps} * tiling_.warp_keys; }
  int64_t registers() const;
  int64_t shared_bytes() const;
  int blocks_per_processor() const;

  const GpuInfo& gpu_;
  AttentionProblem problem_;
  bool has_heads_as_queries_;
  Tiling tiling_;
  bool splits_floats_;  // Into two TF32 numbers, whose three products are as good as one in f32.
  ValueSlices slices_;
  int64_t head_;  // Both with their padding.
  int64_t value_;
  // These are kept because arithmetic on symbols is too slow to do for each new shape.
  Dim blocks_;  // Without a split.
  Dim result_rows_;
  bool may_split_;
};

}  // namespace temper::cuda
