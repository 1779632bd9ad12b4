// Tactics that call NVIDIA's libraries. Each opens its library when it is first offered a problem of its kind.
#pragma once

#include <memory>

#include "backends/cuda/gpu.h"

namespace temper::cuda {

std::unique_ptr<Tactic> make_cublas_tactic(const Gpu& gpu);
std::unique_ptr<Tactic> make_cudnn_tactic(const Gpu& gpu);

}  // namespace temper::cuda
