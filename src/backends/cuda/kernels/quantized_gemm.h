// The tactic for matmuls with quantised weights. One packed copy of those serves every number of rows.
#pragma once

#include "backends/cuda/tactics.h"

namespace temper::cuda {

std::unique_ptr<Tactic> make_quantized_gemm_tactic(const Gpu& gpu);

}  // namespace temper::cuda
