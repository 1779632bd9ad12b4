// A layer or RMS norm and the linear layer that reads it, as one `hopper_gemm`.
#pragma once

#include <variant>

#include "backends/cuda/kernels/folded_norm.h"
#include "backends/cuda/kernels/hopper_gemm.h"
#include "backends/region_tactic.h"

namespace temper::cuda {

/// It refers to the region's parts.
struct NormedGemm {
  GemmWorkload work;
  RowNorm norm;
  std::optional<int> bias;  ///< The input of the GEMM's step that takes up the norm's shifts.
};

/// The two `parts` are the norm and the layer.
std::variant<NormedGemm, std::string> find_normed_gemm(const GpuInfo& gpu, const Problem& region,
                                                       std::span<const RegionPart> parts, const TacticContext& context);

/// For `device/gemm/row_moments.cuh`, when the GEMM before the norm has tiles of that many columns.
void add_row_part_sizes(KernelSizes& sizes, const RowNorm& norm, int tile_columns);

/// With `measured_tile_columns` the kernel does not measure its rows, but finds their moments in the workspace.
std::unique_ptr<Kernel> make_normed_gemm_kernel(const Gpu& gpu, const Problem& region, std::vector<RegionPart> parts,
                                                const HopperGemm::Tiling& tiling,
                                                std::optional<int> measured_tile_columns, const TacticContext& context,
                                                CodeCache& code);

std::unique_ptr<Tactic> make_norm_between_gemms_tactic(const Gpu& gpu);

}  // namespace temper::cuda
