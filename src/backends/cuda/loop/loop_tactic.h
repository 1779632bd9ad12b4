// The tactic that runs any loop program, as generated kernels.
#pragma once

#include <memory>

#include "backends/cuda/gpu.h"
#include "backends/cuda/loop/schedule.h"

namespace temper::cuda {

std::unique_ptr<Tactic> make_loop_tactic(const Gpu& gpu);
/// For the programs that `group_norm_source.h` describes.
std::unique_ptr<Tactic> make_group_norm_tactic(const Gpu& gpu);

/// For other tactics: `program` over the inputs of `problem`, which may be followed by more, under its untuned
/// schedule. The result needs neither of them afterwards.
std::unique_ptr<Kernel> compile_loop(const Gpu& gpu, const Problem& problem, const loop::Program& program,
                                     const Bindings& typical, CodeCache& code);

}  // namespace temper::cuda
