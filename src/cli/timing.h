// Timing runs, and the fastest that a device could do a step.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cli/commands.h"
#include "runtime/session.h"

namespace temper::cli {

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

/// Gives the times of so many more runs.
using Measure = std::function<std::vector<double>(int count)>;

Times measure(const Measure& time_runs, const TimingArguments& arguments);

/// What a device reaches at best, measured with Temper's own tactics on large, simple problems.
struct Peaks {
  double flops_per_us = 0;
  double bytes_per_us = 0;
  double empty_step_us = 0;

  double floor_us(const StepReport& step) const;
};

Peaks measure_peaks(const BuildOptions& options, Precision precision);

}  // namespace temper::cli
