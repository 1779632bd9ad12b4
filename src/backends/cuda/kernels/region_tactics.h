// The tactics that run several layers in one kernel, and what they share.
#pragma once

#include <optional>

#include "backends/cuda/codegen/epilogue.h"
#include "backends/cuda/kernels/gemm.h"
#include "backends/cuda/kernels/kernel_text.h"
#include "backends/cuda/kernels/packing.h"
#include "backends/cuda/tactics.h"
#include "backends/region_tactic.h"

namespace temper::cuda {

std::unique_ptr<Tactic> make_inverted_bottleneck_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_normed_gemm_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_squeeze_excite_tactic(const Gpu& gpu);

/// The GEMM of a part, if it multiplies f16 or bf16 by constant weights and has one batch.
std::optional<Gemm> narrow_gemm_of(const RegionPart& part);
/// Whether the constants that an epilogue reads are the same for every row, so that a kernel can fetch them early.
bool constants_ignore_row(const Problem& problem, const loop::Program& epilogue);
/// Whether the epilogue's one result is a dense matrix of that type.
bool stores_densely(const loop::Program& epilogue, DType dtype);
/// Whether the epilogue of a part reads the result of another.
bool reads_intermediate(const Problem& region, const RegionPart& part, const loop::Program& epilogue);
/// Whether a GEMM's A is the whole of the part's one result, which has rows of that many channels.
bool reads_result_of(const RegionPart& producer, const RegionPart& part, const Gemm& gemm, int channels);

/// A kernel for a region. Its parameters are the first part's activations, of the type `Element`, the packed weights,
/// its `Sizes`, and an epilogue for each part. All but the last of those are intermediates.
struct RegionKernelSpec {
  struct Stage {
    std::string_view name;  ///< Of the epilogue's struct.
    loop::Program epilogue;
    int width = 1;
    bool starts_sums = false;  ///< As in `EpilogueRole`.
  };

  KernelText source;
  std::vector<Stage> stages;
  /// What the source's `run_block` takes after the sizes. The epilogues are `epilogue0` and so on.
  std::string epilogue_arguments;
  int input = 0;  ///< Of the first part.
  Dim input_offset_bytes;
  PackedWeights weights;
  LaunchShape shape;
  Dim blocks;  ///< Takes the place of `shape.grid.x`.
  int blocks_per_processor = 1;
};

std::unique_ptr<Kernel> make_region_kernel(const Gpu& gpu, const Problem& region, RegionKernelSpec spec,
                                           CodeCache& code, SharedWeights* shared);

}  // namespace temper::cuda
