// How `device/group_norm.cuh` divides an image among blocks and kernels.
#pragma once

#include <vector>

#include "backends/cuda/kernels/tiling.h"
#include "backends/cuda/loop/group_norm_source.h"

namespace temper::cuda {

struct NormTiling {
  GroupNormBlock block;
  int splits = 1;  ///< The blocks that share the pixels of a slab.
  /// One, in which those are a cluster, or one to measure and one to apply. The moments may also be given.
  int kernels = 1;

  static void fields(auto& self, auto&& visit) {
    visit("lanes", self.block.lanes);
    visit("vectors", self.block.vectors);
    visit("rows", self.block.rows);
    visit("splits", self.splits);
    visit("kernels", self.kernels);
  }

  int threads() const { return block.vectors * block.rows; }
  int channels() const { return block.vectors * block.lanes; }
  /// Through all images.
  Dim slabs(const GroupNormProgram& norm) const;
  bool fits(const GroupNormProgram& norm, const GpuInfo& gpu) const;
};

/// The tilings that fit, with their estimates at the typical sizes.
std::vector<Option> group_norm_options(const Problem& problem, const GroupNormProgram& norm, const Bindings& typical,
                                       const GpuInfo& gpu);

}  // namespace temper::cuda
