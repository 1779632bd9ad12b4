// The tactics whose kernels are written by hand. docs/internals/gpu-kernels.md describes them.
#pragma once

#include <optional>

#include "backends/cuda/tactics.h"

namespace temper::cuda {

// `candidates` is how many configurations a tactic proposes, if not the few that it thinks worth timing.

std::unique_ptr<Tactic> make_hopper_gemm_tactic(const Gpu& gpu, std::optional<int> candidates = {});
std::unique_ptr<Tactic> make_warp_gemm_tactic(const Gpu& gpu, std::optional<int> candidates = {});
std::unique_ptr<Tactic> make_stem_conv_tactic(const Gpu& gpu, std::optional<int> candidates = {});
std::unique_ptr<Tactic> make_depthwise_conv_tactic(const Gpu& gpu, std::optional<int> candidates = {});
std::unique_ptr<Tactic> make_flash_attention_tactic(const Gpu& gpu, std::optional<int> candidates = {});
std::unique_ptr<Tactic> make_hopper_attention_tactic(const Gpu& gpu, std::optional<int> candidates = {});

/// Whether `flash_attention` takes this attention, however its operands lie in memory.
bool flash_attention_takes(const GpuInfo& gpu, const Attention& op, const Types& inputs);

}  // namespace temper::cuda
