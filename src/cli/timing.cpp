#include "cli/timing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/integers.h"

namespace temper::cli {
namespace {

/// Runs in batches that grow, since one run may take a microsecond or a minute.
std::vector<double> run_for(Profiler& profiler, double seconds, int least_runs) {
  constexpr int64_t kLargestBatch = 1000;
  const Stopwatch watch;
  std::vector<double> times;
  for (int64_t batch = std::max(least_runs, 1); batch > 0;) {
    const std::vector<double> more = profiler.time_runs_ms(static_cast<int>(std::min(batch, kLargestBatch)));
    times.insert(times.end(), more.begin(), more.end());
    const double elapsed = watch.seconds();
    const auto done = static_cast<double>(times.size());
    const double fitting = std::ceil((seconds - elapsed) / elapsed * done);
    batch = static_cast<int64_t>(std::max(std::min(fitting, 4 * done), least_runs - done));
  }
  return times;
}

}  // namespace

Times::Times(std::vector<double> times_ms) : sorted_(std::move(times_ms)) {
  TEMPER_CHECK(!sorted_.empty());
  std::sort(sorted_.begin(), sorted_.end());
}

double Times::total() const { return std::accumulate(sorted_.begin(), sorted_.end(), 0.0); }

double Times::percentile(double percent) const {
  const auto rank = static_cast<int64_t>(std::ceil(percent * static_cast<double>(count()) / 100));
  return sorted_[std::clamp<int64_t>(rank, 1, count()) - 1];
}

double Times::median() const { return (sorted_[(count() - 1) / 2] + sorted_[count() / 2]) / 2; }

std::vector<double> measure_runs(Profiler& profiler, const TimingArguments& timing, double* wall_seconds) {
  run_for(profiler, timing.warm_up_seconds, 1);
  const Stopwatch watch;
  std::vector<double> times = run_for(profiler, timing.duration_seconds, timing.least_runs);
  if (wall_seconds != nullptr) *wall_seconds = watch.seconds();
  return times;
}

}  // namespace temper::cli
