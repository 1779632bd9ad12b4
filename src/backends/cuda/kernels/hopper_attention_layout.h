// How `device/hopper_attention.cuh` tiles an attention. That file explains the terms.
#pragma once

#include <vector>

#include "backends/cuda/gpu_info.h"
#include "backends/cuda/kernels/attention_operands.h"

namespace temper::cuda {

/// It refers to the GPU's description and to the problem.
class HopperAttentionLayout {
 public:
  struct Tiling {
    int warpgroups = 2;
    int step_keys = 128;
    int stages = 2;
    int query_stages = 1;

    static void fields(auto& self, auto&& visit) {
      visit("warpgroups", self.warpgroups);
      visit("step_keys", self.step_keys);
      visit("stages", self.stages);
      visit("query_stages", self.query_stages);
    }
  };

  /// Those that fit, each with the longest rings that shared memory has room for.
  static std::vector<Tiling> tilings(const GpuInfo& gpu, const AttentionProblem& problem);

  HopperAttentionLayout(const GpuInfo& gpu, const AttentionProblem& problem, const Tiling& tiling);

  /// Whether the tiling, whatever it holds, gives a kernel that works.
  bool fits() const;
  double estimate_us(const Bindings& typical) const;

  KernelText source() const;
  LaunchShape shape(const Bindings& bindings) const;
  int tile_queries() const { return 64 * tiling_.warpgroups; }
  int step_keys() const { return tiling_.step_keys; }

  /// Whether jobs differ in length, so that `device/attention_prepare.cuh` may have to run first.
  bool has_dynamic_schedule() const { return problem_.op.causal || uses_block_mask(); }
  KernelText preparation_source() const { return start_text("attention_prepare.cuh"); }
  /// Its grid is empty if there is nothing to prepare at these sizes.
  LaunchShape preparation_shape(const Bindings& bindings) const;
  int64_t workspace_bytes(const Bindings& bindings) const;

 private:
  KernelText start_text(std::string_view file) const;
  bool uses_block_mask() const;
  /// The size of an axis of the scores, or 1 if the masks repeat along it.
  Dim mask_extent(int axis) const;
  Dim mask_tiles() const;
  int threads() const { return 128 * (tiling_.warpgroups + 1); }
  int producer_registers() const { return tiling_.warpgroups == 2 ? 40 : 32; }
  int consumer_registers() const;
  int64_t spare_registers() const;
  bool holds_queries() const { return spare_registers() >= round_up(head_, 16) / 4; }
  int64_t shared_bytes() const;

  const GpuInfo& gpu_;
  const AttentionProblem& problem_;
  Tiling tiling_;
  int64_t head_;
  ValueSlices slices_;
  Dim jobs_;
  Dim block_mask_words_;
};

}  // namespace temper::cuda
