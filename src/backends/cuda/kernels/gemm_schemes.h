// For regions that change only the weights and the epilogue of a GEMM, and so can take either main loop.
#pragma once

#include <type_traits>

#include "backends/cuda/kernels/hopper_gemm.h"
#include "backends/cuda/kernels/warp_gemm.h"

namespace temper::cuda {

/// How the warps of a block hold the sums of a tile.
struct WarpTiles {
  int rows;       ///< Of the tile.
  int row_warps;  ///< That share those.
  int columns;    ///< Of a warp.
  int64_t halo;   ///< As in `HopperGemm`.
  bool is_split;  ///< Whether blocks share K, and deal the finished sums out anew.
};

inline WarpTiles warp_tiles(const GemmWorkload& work, const HopperGemm::Tiling& tiling) {
  return {tiling.m, 4 * tiling.warpgroups, tiling.n, HopperGemm(work, tiling).halo(), tiling.split_k > 1};
}

inline WarpTiles warp_tiles(const GemmWorkload& /*work*/, const WarpGemm::Tiling& tiling) {
  return {tiling.m, tiling.m_warps, tiling.n / tiling.n_warps, 0, false};
}

/// Each candidate takes time to compile, so only the faster main loop is tried.
template <class Scheme>
std::optional<std::string> object_to_region(const GemmWorkload& work) {
  if (std::is_same_v<Scheme, WarpGemm> && !HopperGemm::objection(work)) return "Hopper's main loop takes it";
  return Scheme::objection(work);
}

/// A kernel that `is_measured`, and takes that many arrays of floats after its one output. `gemm` refers to `problem`,
/// whose epilogue gets them as outputs that it never stores to.
inline std::unique_ptr<Kernel> make_measuring_gemm_kernel(const Gpu& gpu, Problem& problem, const Gemm& gemm,
                                                          GemmKernelSpec spec, int arrays, CodeCache& code,
                                                          SharedWeights* shared) {
  auto* const conv = std::get_if<ConvProblem>(&problem.form);
  Epilogue& epilogue = conv != nullptr ? conv->epilogue : std::get<MatMulProblem>(problem.form).epilogue;
  epilogue.program.outputs.resize(1 + arrays, {DType::kF32, 0});
  spec.is_measured = true;
  return make_gemm_kernel(gpu, problem, gemm, std::move(spec), code, shared);
}

std::unique_ptr<Tactic> make_hopper_gemm_gated_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_warp_gemm_gated_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_hopper_gemm_group_norm_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_warp_gemm_group_norm_tactic(const Gpu& gpu);

}  // namespace temper::cuda
