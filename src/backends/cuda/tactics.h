// The list of the CUDA back end's tactics.
#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/gpu.h"

namespace temper::cuda {

using Tactics = std::vector<std::unique_ptr<Tactic>>;

/// `gpu` outlives the tactics and their kernels. Making them opens no library.
Tactics make_tactics(const Gpu& gpu);

/// As `Device::has_attention_kernel`.
bool has_attention_tactic(const Gpu& gpu, const Attention& op, const Types& inputs);

/// `Device::floor_us`
double floor_us(const GpuInfo& gpu, const Problem& problem, const Bindings& sizes);

}  // namespace temper::cuda
