// A run of calls as a CUDA graph.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/stream/cuda_stream.h"

namespace temper::cuda {

/// For each call, those of `Call::after` that do not already come before another of them.
std::vector<std::vector<int>> direct_predecessors(std::span<const Call> calls);

/// Needs a `Gpu::Scope`.
std::unique_ptr<Recording> make_recording(CudaStream& stream, std::span<const Call> calls);

}  // namespace temper::cuda
