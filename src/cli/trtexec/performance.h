// The timings of trtexec's performance summary.
#pragma once

#include <vector>

#include "cli/timing.h"
#include "cli/trtexec/flags.h"

namespace temper::cli {

/// Each list has a time in milliseconds for each query. Copies and the cost of enqueueing are sampled on their own,
/// after the computation, and the samples are used in turn.
struct Performance {
  std::vector<double> enqueue;
  std::vector<double> to_device;
  std::vector<double> compute;
  std::vector<double> to_host;
  std::vector<double> latency;
  double wall_seconds = 0;
};

Performance measure_performance(const Engine& engine, Profiler& profiler, const TrtexecRequest& request);

void log_summary(const Performance& performance);

}  // namespace temper::cli
