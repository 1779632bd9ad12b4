// Timing runs for as long as a command asks, and statistics of the times.
#pragma once

#include <chrono>
#include <vector>

#include "cli/commands.h"
#include "temper/profiler.h"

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

/// Warms up, and gives the time of each run in milliseconds. `wall_seconds` gets the time of all but the warm-up.
std::vector<double> measure_runs(Profiler& profiler, const TimingArguments& timing, double* wall_seconds = nullptr);

}  // namespace temper::cli
