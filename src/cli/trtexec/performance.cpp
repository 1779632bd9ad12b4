#include "cli/trtexec/performance.h"

#include <algorithm>

#include "support/log.h"

namespace temper::cli {
namespace {

constexpr int kSamples = 10;

std::vector<double> repeated(const std::vector<double>& samples, size_t count) {
  std::vector<double> times(count);
  for (size_t index = 0; index < count && !samples.empty(); ++index) times[index] = samples[index % samples.size()];
  return times;
}

void log_row(std::string_view name, const std::vector<double>& times_ms) {
  const Times times(times_ms);
  log(LogLevel::kInfo,
      "{}: min = {:.6f} ms, max = {:.6f} ms, mean = {:.6f} ms, median = {:.6f} ms, percentile(90%) = {:.6f} ms, "
      "percentile(95%) = {:.6f} ms, percentile(99%) = {:.6f} ms",
      name, times.percentile(0), times.percentile(100), times.mean(), times.median(), times.percentile(90),
      times.percentile(95), times.percentile(99));
}

}  // namespace

Performance measure_performance(const Engine& engine, Profiler& profiler, const TrtexecRequest& request) {
  Performance result;
  result.compute = measure_runs(profiler, request.timing, &result.wall_seconds);
  const size_t count = result.compute.size();
  const bool transfers = request.transfers.value_or(engine.device() != "cpu");
  result.enqueue = repeated(profiler.time_enqueues_ms(kSamples), count);
  result.to_device = repeated(transfers ? profiler.time_uploads_ms(kSamples) : std::vector<double>(), count);
  result.to_host = repeated(transfers ? profiler.time_downloads_ms(kSamples) : std::vector<double>(), count);
  for (size_t i = 0; i < count; ++i)
    result.latency.push_back(result.to_device[i] + result.compute[i] + result.to_host[i]);
  return result;
}

void log_summary(const Performance& performance) {
  const Times compute(performance.compute);
  // Copies can overlap with computation, so the slowest of the three sets the pace.
  const double pace_ms =
      std::max({compute.mean(), Times(performance.to_device).mean(), Times(performance.to_host).mean()});
  log(LogLevel::kInfo, "=== Performance summary ===");
  log(LogLevel::kInfo, "Throughput: {:.3f} qps", 1000 / pace_ms);
  log_row("Latency", performance.latency);
  log_row("Enqueue Time", performance.enqueue);
  log_row("H2D Latency", performance.to_device);
  log_row("GPU Compute Time", performance.compute);
  log_row("D2H Latency", performance.to_host);
  log(LogLevel::kInfo, "Total Host Walltime: {:.6f} s", performance.wall_seconds);
  log(LogLevel::kInfo, "Total GPU Compute Time: {:.6f} s", compute.total() / 1000);
}

}  // namespace temper::cli
