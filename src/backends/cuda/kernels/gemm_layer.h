// The GEMMs of a region as its kernels see them, where two steps may have become one.
#pragma once

#include <memory>
#include <optional>

#include "backends/cuda/kernels/gemm_tactic.h"
#include "loop/region.h"

namespace temper::cuda {

/// A GEMM of f16 or bf16 by constant weights, with one group.
struct GemmLayer {
  std::shared_ptr<const RegionPart> part;  ///< What the GEMMs refer to.
  Gemm gemm;
  /// One with the same rows, columns and epilogue, whose sums are added to the first's. It has no higher rank.
  std::optional<Gemm> addend = std::nullopt;
};

std::optional<GemmLayer> layer_of(RegionPart part);

/// The two as one layer, if the first's epilogue adds at most a bias, and all that is done with its result is to add it
/// to the second's sums. That result is then neither rounded nor stored.
std::optional<GemmLayer> sum_of(const RegionPart& first, const RegionPart& second);

/// With the traffic of the whole region.
std::variant<GemmWorkload, std::string> find_workload(const GpuInfo& gpu, const Problem& region, const GemmLayer& layer,
                                                      const TacticContext& context);

/// Whether a step is a matmul or an ordinary convolution of 16-bit elements.
bool is_narrow_gemm_step(const Problem& step);

}  // namespace temper::cuda
