// How long cuBLASLt and cuDNN take, from the GPU's rates alone.
#pragma once

#include "backends/cuda/gpu_info.h"
#include "backends/tactic.h"

namespace temper::cuda {

/// For a matmul or a convolution of operands of that type, with its epilogue fused.
double library_estimate_us(const Problem& problem, DType dtype, const GpuInfo& gpu, const TacticContext& context);

}  // namespace temper::cuda
