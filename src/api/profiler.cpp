#include "temper/profiler.h"

#include <algorithm>

#include "api/state.h"
#include "compiler/inspect.h"
#include "compiler/timed_run.h"
#include "support/boundary.h"

namespace temper {
namespace {

std::vector<double> timed(TimedRun& run, std::vector<double> (TimedRun::*time)(int), int count) {
  if (count < 1) fail(Code::kInvalidArgument, "the count of runs is {}, but must be above zero", count);
  return guarded([&] { return (run.*time)(count); });
}

}  // namespace

void add_missing_inputs(const Engine& engine, const Profile& sizes, TensorMap& inputs) {
  guarded([&] { make_up_inputs(loaded_of(engine), sizes, inputs); });
}

class Profiler::State {
 public:
  State(const Engine& timed_engine, const TensorMap& inputs)
      : engine(timed_engine.state().loaded), run(loaded_of(timed_engine), inputs) {}

  std::shared_ptr<const LoadedEngine> engine;
  TimedRun run;
};

Profiler::Profiler(const Engine& engine, const TensorMap& inputs)
    : state_(guarded([&] { return std::make_unique<State>(engine, inputs); })) {}
Profiler::~Profiler() = default;

int Profiler::profile() const { return state_->run.profile(); }

PlanInfo Profiler::time_steps() {
  return guarded([&] { return plan_info(*state_->engine, state_->run.time_steps()); });
}

std::vector<double> Profiler::time_runs_ms(int count) { return timed(state_->run, &TimedRun::time_runs_ms, count); }

std::vector<double> Profiler::time_enqueues_ms(int count) {
  return timed(state_->run, &TimedRun::time_enqueues_ms, count);
}

std::vector<double> Profiler::time_uploads_ms(int count) {
  return timed(state_->run, &TimedRun::time_uploads_ms, count);
}

std::vector<double> Profiler::time_downloads_ms(int count) {
  return timed(state_->run, &TimedRun::time_downloads_ms, count);
}

double Peaks::floor_us(const StepInfo& step) const {
  return empty_step_us + std::max(static_cast<double>(step.flops) / flops_per_us,
                                  static_cast<double>(step.traffic_bytes) / bytes_per_us);
}

Peaks measure_peaks(const Engine& engine, const BuildOptions& options) {
  return guarded([&] { return probe_peaks(engine.device(), loaded_of(engine).interface().precision, options); });
}

}  // namespace temper
