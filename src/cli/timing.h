// Timing runs, and the fastest that a device could do a step.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "api/state.h"
#include "cli/commands.h"

namespace temper::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// A set of measured times, in milliseconds. It is never empty.
class Times {
 public:
  explicit Times(std::vector<double> times_ms);

  int64_t count() const { return std::ssize(sorted_); }
  double total() const;
  double mean() const { return total() / static_cast<double>(count()); }
  /// The least time that this share of the runs does not exceed. 0 gives the minimum.
  double percentile(double percent) const;
  double median() const;

 private:
  std::vector<double> sorted_;
};

/// What timing an engine on some inputs takes. The inputs must outlive it.
struct TimedRun {
  TimedRun(const Engine& engine, const TensorMap& given);

  /// Warms up, and gives the time of each run in milliseconds. `wall_seconds` gets the time of all but the warm-up.
  std::vector<double> measure(const TimingArguments& timing, double* wall_seconds = nullptr);

  std::vector<Tensor> inputs;  ///< Dense, and in the graph's order and layouts.
  std::shared_ptr<const Executable> executable;
  Session session;

 private:
  TimedRun(const LoadedEngine& engine, const PortTensors& ports);
};

/// What a device reaches at best, measured with Temper's own tactics on large, simple problems.
struct Peaks {
  double flops_per_us = 0;
  double bytes_per_us = 0;
  double empty_step_us = 0;

  double floor_us(const StepReport& step) const;
};

/// On the engine's device and in its precision. `options` gives the threads and the timing cache.
Peaks measure_peaks(const Engine& engine, const BuildOptions& options);

}  // namespace temper::cli
