// The schedules that are worth considering for a loop program.
#pragma once

#include <vector>

#include "backends/cuda/gpu_info.h"
#include "backends/cuda/loop/schedule.h"
#include "loop/problem.h"

namespace temper::cuda {

struct RankedSchedule {
  Schedule schedule;
  double estimate_us = 0;
};

/// Best first, and never empty. Each is right for all sizes, and was chosen for `typical`.
std::vector<RankedSchedule> rank_schedules(const loop::Program& program, const Bindings& typical, const GpuInfo& gpu);
/// For the problem's program, with its constants as they are and transposed.
std::vector<RankedSchedule> rank_schedules(const Problem& problem, const Bindings& typical, const GpuInfo& gpu);

}  // namespace temper::cuda
