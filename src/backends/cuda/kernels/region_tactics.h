// The tactics that run several layers in one kernel, and what they share.
#pragma once

#include <optional>

#include "backends/cuda/codegen/epilogue.h"
#include "backends/cuda/kernels/gemm.h"
#include "backends/cuda/kernels/gemm_tensor_maps.h"
#include "backends/cuda/kernels/kernel_text.h"
#include "backends/cuda/kernels/packing.h"
#include "backends/cuda/tactics.h"
#include "backends/region_tactic.h"

namespace temper::cuda {

std::unique_ptr<Tactic> make_hopper_gemm_gated_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_warp_gemm_gated_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_inverted_bottleneck_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_normed_gemm_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_squeeze_excite_tactic(const Gpu& gpu);
// `candidates` is as in `tactics.h`.
std::unique_ptr<Tactic> make_chained_gemm_tactic(const Gpu& gpu, std::optional<int> candidates = {});
std::unique_ptr<Tactic> make_gemm_sum_tactic(const Gpu& gpu, std::optional<int> candidates = {});
std::unique_ptr<Tactic> make_pooled_conv_tactic(const Gpu& gpu, std::optional<int> candidates = {});

/// The GEMM of a part, if it multiplies f16 or bf16 by constant weights and has one batch.
std::optional<Gemm> narrow_gemm_of(const RegionPart& part);
/// Whether the constants that an epilogue reads are the same for every row, so that a kernel can fetch them early.
bool constants_ignore_row(const Problem& problem, const loop::Program& epilogue);
/// Whether the epilogue's one result is a dense matrix of that type.
bool stores_densely(const loop::Program& epilogue, DType dtype);
/// Whether `device/gemm/rounding_writer.cuh` can take the GEMM's result.
bool can_stay_in_registers(const Gemm& gemm);
/// Whether the epilogue of a part reads the result of another.
bool reads_intermediate(const Problem& region, const RegionPart& part, const loop::Program& epilogue);
/// Whether a GEMM's A is the whole of the part's one result, which has rows of that many channels.
bool reads_result_of(const RegionPart& producer, const RegionPart& part, const Gemm& gemm, int channels);

/// A kernel for a region. Its parameters are one part's activations, of the type `Element`, the packed weights, its
/// `Sizes`, and an epilogue for each part. All but the last of those are intermediates.
struct RegionKernelSpec {
  struct Stage {
    std::string_view name;  ///< Of the epilogue's struct.
    loop::Program epilogue;
    int width = 1;
    bool starts_sums = false;  ///< As in `EpilogueRole`.
  };

  struct Source {
    std::string text;
    KernelSizes sizes;
  };
  /// The A of a GEMM of the first part, as TMA loads it.
  struct Map {
    Gemm gemm;
    TmaBox box;
  };

  Source source;
  std::vector<Stage> stages = {};
  /// What `function` takes after the sizes. The epilogues are `epilogue0` and so on.
  std::string epilogue_arguments = {};
  int input = 0;  ///< Of the part `input_part`.
  Dim input_offset_bytes = 0;
  PackedWeights weights;
  LaunchShape shape;
  Dim blocks;  ///< Takes the place of `shape.grid.x`.
  int blocks_per_processor = 1;
  std::string_view function = "run_block";  ///< In the source's namespace `kernels`.
  std::vector<RegionPart> parts = {};       ///< Empty means the region's own.
  int input_part = 0;
  std::optional<Map> map = std::nullopt;  ///< It adds the parameter `map`.
  bool uses_wgmma = false;
  bool takes_ballast = false;  ///< See `ballast.h`.
};

std::unique_ptr<Kernel> make_region_kernel(const Gpu& gpu, const Problem& region, RegionKernelSpec spec,
                                           CodeCache& code, SharedWeights* shared);

}  // namespace temper::cuda
