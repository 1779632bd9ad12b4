#include "cli/steps.h"

#include "support/boundary.h"

namespace temper::cli {
namespace {

Json trial_json(const TrialInfo& trial) {
  Json::Object object = {{"tactic", trial.tactic}, {"config", trial.config}};
  if (trial.time_us > 0) object.emplace_back("time_us", trial.time_us);
  if (!trial.rejected.empty()) object.emplace_back("rejected", trial.rejected);
  return object;
}

}  // namespace

std::string layers_text(const StepInfo& step) {
  if (step.layers.empty()) return "";
  return printable(step.layers.front()) + (step.layers.size() > 1 ? text(" +{}", step.layers.size() - 1) : "");
}

std::string outputs_text(const StepInfo& step) { return join(step.outputs, " "); }

Json::Object timed_step_json(const StepInfo& step, const Engine& engine, const Peaks& peaks) {
  Json::Object object = step_json(step, engine);
  object.emplace_back("time_us", step.time_us);
  object.emplace_back("floor_us", peaks.floor_us(step));
  return object;
}

Json::Object step_json(const StepInfo& step, const Engine& engine) {
  return {{"kind", step.kind},
          {"layers", json_array(step.layers)},
          {"tactic", step.tactic},
          {"config", step.config},
          {"precision", step.precision},
          {"layout", step.layout},
          {"device", engine.device()},
          {"sources", json_array(step.sources)},
          {"live_bytes", step.live_bytes},
          {"inputs", json_array(step.inputs)},
          {"outputs", json_array(step.outputs)},
          {"flops", step.flops},
          {"bytes", step.traffic_bytes},
          {"kernels", step.kernel_count},
          {"trials", json_array(step.trials, trial_json)}};
}

int kernel_count(const PlanInfo& plan) {
  int count = 0;
  for (const StepInfo& step : plan.steps) count += step.kernel_count;
  return count;
}

}  // namespace temper::cli
