// A matmul with quantised weights and many rows: the weights are written out in the workspace, and a dense GEMM reads
// them from there.
#pragma once

#include "backends/cuda/kernels/quantized_packing.h"

namespace temper::cuda {

/// `dense_tactics` outlive the kernel, and the first that takes the GEMM is used. Null if none does.
std::unique_ptr<Kernel> make_expanded_gemm(const Gpu& gpu, const Problem& problem, const Memory& packed,
                                           std::span<const std::unique_ptr<Tactic>> dense_tactics,
                                           const TacticContext& context, CodeCache& code);

}  // namespace temper::cuda
