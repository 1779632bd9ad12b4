// The timings of trtexec's performance summary.
#pragma once

#include <vector>

#include "cli/commands.h"
#include "cli/trtexec/flags.h"
#include "temper/engine.h"

namespace temper::cli {

struct TimingRequest {
  explicit TimingRequest(const Flags& flags);

  TimingArguments timing;
  int streams;
  std::optional<bool> transfers;  ///< Whether to time copies to and from the device. By default, only a GPU's.
  bool overlaps_copies;           ///< With computation.
  int64_t runs_per_average;
  std::vector<double> percentiles;
};

/// Each list has a time in milliseconds for each query of each stream. Copies and the cost of enqueueing are sampled on
/// their own, after the computation, and the samples are used in turn.
struct Performance {
  std::vector<double> enqueue;
  std::vector<double> to_device;
  std::vector<double> compute;
  std::vector<double> to_host;
  std::vector<double> latency;
  double queries_per_second = 0;
  double wall_seconds = 0;
  int profile = 0;  ///< The one that ran.
};

/// Each stream has a context and a thread of its own.
Performance measure_performance(const Engine& engine, const TensorMap& inputs, const TimingRequest& request);

void log_performance(const Performance& performance, const TimingRequest& request);

}  // namespace temper::cli
