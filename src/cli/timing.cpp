#include "cli/timing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "api/build.h"
#include "api/state.h"
#include "cli/inputs.h"
#include "ir/builder.h"
#include "support/tensors.h"

namespace temper::cli {
namespace {

/// Runs in batches that grow, since one run may take a microsecond or a minute.
std::vector<double> run_for(TimedRun& run, double seconds, int least_runs) {
  constexpr int64_t kLargestBatch = 1000;
  const Stopwatch watch;
  std::vector<double> times;
  for (int64_t batch = std::max(least_runs, 1); batch > 0;) {
    const std::vector<double> more =
        run.session.time_runs(run.inputs, static_cast<int>(std::min(batch, kLargestBatch)));
    times.insert(times.end(), more.begin(), more.end());
    const double elapsed = watch.seconds();
    const auto done = static_cast<double>(times.size());
    const double fitting = std::ceil((seconds - elapsed) / elapsed * done);
    batch = static_cast<int64_t>(std::max(std::min(fitting, 4 * done), least_runs - done));
  }
  return times;
}

PortTensors ports_of(const LoadedEngine& engine, const TensorMap& inputs) {
  PortTensors ports(engine);
  ports.set(inputs, {});
  ports.complete();
  return ports;
}

/// The step that `compute` becomes on a tensor of that type, at its best of a few timings.
StepReport time_step(const BuildOptions& options, const TensorType& type, const std::function<Value(Value)>& compute) {
  const auto import = [&](const ImportOptions&) {
    Builder b;
    b.output("y", compute(b.input("x", type)));
    return Model{b.finish()};
  };
  const Engine engine = build_imported(import, options);
  TensorMap inputs;
  add_missing_inputs(engine, {}, inputs);
  TimedRun run(engine, inputs);
  const auto is_faster = [](const StepReport& a, const StepReport& b) { return a.time_us < b.time_us; };
  std::vector<StepReport> timings;
  for (int timing = 0; timing < 3; ++timing) {
    const std::vector<StepReport> steps = run.session.profile(run.inputs).steps;
    TEMPER_CHECK(!steps.empty());
    timings.push_back(*std::max_element(steps.begin(), steps.end(), is_faster));
  }
  return *std::min_element(timings.begin(), timings.end(), is_faster);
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

TimedRun::TimedRun(const Engine& engine, const TensorMap& given)
    : TimedRun(*engine.state().loaded, ports_of(*engine.state().loaded, given)) {}

TimedRun::TimedRun(const LoadedEngine& engine, const PortTensors& ports)
    : executable(engine.executables[ports.profile]), session(executable) {
  for (const Tensor& input : ports.inputs) inputs.push_back(input.dense());
}

std::vector<double> TimedRun::measure(const TimingArguments& timing, double* wall_seconds) {
  run_for(*this, timing.warm_up_seconds, 1);
  const Stopwatch watch;
  std::vector<double> times = run_for(*this, timing.duration_seconds, timing.least_runs);
  if (wall_seconds != nullptr) *wall_seconds = watch.seconds();
  return times;
}

double Peaks::floor_us(const StepReport& step) const {
  return empty_step_us + std::max(static_cast<double>(step.flops) / flops_per_us,
                                  static_cast<double>(step.traffic_bytes) / bytes_per_us);
}

Peaks measure_peaks(const Engine& engine, const BuildOptions& options) {
  const bool on_cpu = engine.device() == "cpu";
  const Precision precision = engine.precision();
  const BuildOptions probe{.device = engine.device(),
                           .threads = options.threads,
                           .precision = precision,
                           .time_budget_seconds = 1,
                           .use_timing_cache = options.use_timing_cache,
                           .timing_cache = options.timing_cache};
  const DType dtype = precision == Precision::kFP16   ? DType::kF16
                      : precision == Precision::kBF16 ? DType::kBF16
                                                      : DType::kF32;
  const int64_t side = on_cpu ? 1024 : 4096;
  const auto product = [&](Value x) {
    return x.builder().matmul(x, x.builder().constant(random_tensor(dtype, {side, side}, 0)));
  };
  const auto negate = [](Value x) { return -x; };
  const StepReport arithmetic = time_step(probe, {dtype, {side, side}}, product);
  const StepReport traffic = time_step(probe, {dtype, {side, side}}, negate);
  return {.flops_per_us = static_cast<double>(arithmetic.flops) / arithmetic.time_us,
          .bytes_per_us = static_cast<double>(traffic.traffic_bytes) / traffic.time_us,
          .empty_step_us = time_step(probe, {dtype, {1}}, negate).time_us};
}

}  // namespace temper::cli
