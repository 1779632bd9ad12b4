#include "cli/trtexec/performance.h"

#include <algorithm>
#include <deque>
#include <future>
#include <numeric>

#include "cli/timing.h"
#include "support/log.h"
#include "support/values.h"

namespace temper::cli {
namespace {

constexpr int kSamples = 10;
constexpr int64_t kMostStreams = 256;
constexpr double kForever = -1;

struct StreamTimes {
  std::vector<double> compute;
  double wall_seconds = 0;
};

StreamTimes time_stream(Profiler& profiler, const TimingArguments& timing) {
  while (timing.duration_seconds == kForever) profiler.time_runs_ms(100);
  StreamTimes times;
  times.compute = measure_runs(profiler, timing, &times.wall_seconds);
  return times;
}

std::vector<double> repeated(const std::vector<double>& samples, size_t count) {
  std::vector<double> times(count);
  for (size_t index = 0; index < count && !samples.empty(); ++index) times[index] = samples[index % samples.size()];
  return times;
}

void log_row(std::string_view name, const std::vector<double>& times_ms, const std::vector<double>& percentiles) {
  const Times times(times_ms);
  std::string row = text("{}: min = {:.6f} ms, max = {:.6f} ms, mean = {:.6f} ms, median = {:.6f} ms", name,
                         times.percentile(0), times.percentile(100), times.mean(), times.median());
  for (const double percent : percentiles)
    row += text(", percentile({}%) = {:.6f} ms", percent, times.percentile(percent));
  log(LogLevel::kInfo, "{}", row);
}

void log_averages(const Performance& performance, int64_t runs) {
  constexpr int64_t kLinesAtEachEnd = 200;
  const int64_t lines = std::ssize(performance.compute) / runs;
  log(LogLevel::kInfo, "=== Trace details ===\nTrace averages of {} runs:", runs);
  for (int64_t line = 0; line < lines; ++line) {
    if (line == kLinesAtEachEnd && lines > 2 * kLinesAtEachEnd) {
      log(LogLevel::kInfo, "... Omitting {} lines", lines - 2 * kLinesAtEachEnd);
      line = lines - kLinesAtEachEnd;
    }
    const auto mean = [&](const std::vector<double>& times) {
      const auto first = times.begin() + line * runs;
      return std::accumulate(first, first + runs, 0.0) / static_cast<double>(runs);
    };
    log(LogLevel::kInfo, "Average on {} runs - GPU latency: {:.6f} ms - Host latency: {:.6f} ms (enqueue {:.6f} ms)",
        runs, mean(performance.compute), mean(performance.latency), mean(performance.enqueue));
  }
}

}  // namespace

TimingRequest::TimingRequest(const Flags& flags)
    : timing{.warm_up_seconds = flags.number("warmUp", 200) / 1000,
             .duration_seconds = flags.number("duration", 3),
             .least_runs = static_cast<int>(std::min<int64_t>(flags.size("iterations", 10), 1'000'000'000))},
      overlaps_copies(!flags.has("exposeDMA")),
      runs_per_average(flags.size("avgRuns", 10)) {
  const int64_t count = flags.size("infStreams", flags.size("streams", 1));
  if (count < 1 || count > kMostStreams) throw UsageError(text("--infStreams must be from 1 to {}", kMostStreams));
  streams = static_cast<int>(count);
  if (runs_per_average < 1) throw UsageError("--avgRuns must be at least 1");
  if (flags.has("noDataTransfers") || flags.has("includeDataTransfers")) transfers = !flags.has("noDataTransfers");
  for (const std::string& percent : split(flags.has("percentile") ? flags.value("percentile") : "90,95,99", ',')) {
    percentiles.push_back(at_place([] { return "--percentile"; }, [&] { return parse_number(percent); }));
    if (percentiles.back() < 0 || percentiles.back() > 100) throw UsageError("--percentile must be from 0 to 100");
  }
}

Performance measure_performance(const Engine& engine, const TensorMap& inputs, const TimingRequest& request) {
  std::deque<Profiler> profilers;
  // The first run allocates, which would hold up the other streams.
  for (int stream = 0; stream < request.streams; ++stream) profilers.emplace_back(engine, inputs).time_runs_ms(1);
  std::vector<std::future<StreamTimes>> running;
  for (Profiler& profiler : profilers)
    running.push_back(std::async(std::launch::async, time_stream, std::ref(profiler), request.timing));
  std::vector<StreamTimes> streams;
  for (std::future<StreamTimes>& stream : running) streams.push_back(stream.get());

  Performance result{.profile = profilers.front().profile()};
  for (const StreamTimes& stream : streams) {
    result.compute.insert(result.compute.end(), stream.compute.begin(), stream.compute.end());
    result.wall_seconds = std::max(result.wall_seconds, stream.wall_seconds);
  }
  const size_t count = result.compute.size();
  const bool transfers = request.transfers.value_or(engine.device() != "cpu");
  Profiler& first = profilers.front();
  result.enqueue = repeated(first.time_enqueues_ms(kSamples), count);
  result.to_device = repeated(transfers ? first.time_uploads_ms(kSamples) : std::vector<double>(), count);
  result.to_host = repeated(transfers ? first.time_downloads_ms(kSamples) : std::vector<double>(), count);
  for (size_t i = 0; i < count; ++i)
    result.latency.push_back(result.to_device[i] + result.compute[i] + result.to_host[i]);

  // A query's time includes its waits for the other streams, so their rates add up. They share the bus.
  const double upload_ms = Times(result.to_device).mean();
  const double download_ms = Times(result.to_host).mean();
  double queries_per_ms = 0;
  for (const StreamTimes& stream : streams)
    queries_per_ms += 1 / (Times(stream.compute).mean() + (request.overlaps_copies ? 0 : upload_ms + download_ms));
  result.queries_per_second = 1000 / std::max({1 / queries_per_ms, upload_ms, download_ms});
  return result;
}

void log_performance(const Performance& performance, const TimingRequest& request) {
  log(LogLevel::kInfo, "Timing trace has {} queries over {:.6f} s", performance.compute.size(),
      performance.wall_seconds);
  log_averages(performance, request.runs_per_average);
  log(LogLevel::kInfo, "=== Performance summary ===");
  log(LogLevel::kInfo, "Throughput: {:.3f} qps", performance.queries_per_second);
  log_row("Latency", performance.latency, request.percentiles);
  log_row("Enqueue Time", performance.enqueue, request.percentiles);
  log_row("H2D Latency", performance.to_device, request.percentiles);
  log_row("GPU Compute Time", performance.compute, request.percentiles);
  log_row("D2H Latency", performance.to_host, request.percentiles);
  log(LogLevel::kInfo, "Total Host Walltime: {:.6f} s", performance.wall_seconds);
  log(LogLevel::kInfo, "Total GPU Compute Time: {:.6f} s", Times(performance.compute).total() / 1000);
}

}  // namespace temper::cli
