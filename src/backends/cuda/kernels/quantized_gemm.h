// The tactic for matmuls with quantised weights. One packed copy of those serves every number of rows.
#pragma once

#include "backends/cuda/tactics.h"

namespace temper::cuda {

std::unique_ptr<Tactic> make_quantized_gemm_tactic(const Gpu& gpu);
/// The same kernel for weights in f16 or bf16, where there are never more than a few rows.
std::unique_ptr<Tactic> make_gemv_tactic(const Gpu& gpu);

}  // namespace temper::cuda
