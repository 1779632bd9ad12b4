#include "cli/steps.h"

#include "api/boundary.h"

namespace temper::cli {
namespace {

Json trial_json(const Trial& trial) {
  Json::Object object = {{"tactic", trial.tactic}, {"config", trial.config}};
  if (trial.time_us > 0) object.emplace_back("time_us", trial.time_us);
  if (!trial.rejected.empty()) object.emplace_back("rejected", trial.rejected);
  return object;
}

std::string as_text(const TensorType& type) { return type.str(); }

/// What a product multiplies, or else the first float among the inputs and then the outputs, or else the first output.
DType main_dtype(const StepReport& step) {
  if (step.operand_type) return *step.operand_type;
  for (const Types* types : {&step.inputs, &step.outputs})
    for (const TensorType& type : *types)
      if (is_float(type.dtype)) return type.dtype;
  return step.outputs.empty() ? DType::kF32 : step.outputs.front().dtype;
}

}  // namespace

std::string step_precision(const StepReport& step, const Engine& engine) {
  const DType dtype = main_dtype(step);
  const bool is_product = step.kind == "matmul" || step.kind.starts_with("conv") || step.kind == "attention";
  if (dtype == DType::kF32 && is_product && engine.precision() == Precision::kTF32 && engine.device() != "cpu")
    return "tf32";
  if (is_byte_integer(dtype)) return "int8";
  if (is_fp8(dtype)) return "fp8";
  const std::string name(dtype_name(dtype));
  return name.starts_with('f') ? "fp" + name.substr(1) : name;
}

std::string layers_text(const StepReport& step) {
  if (step.layers.empty()) return "";
  return printable(step.layers.front()) + (step.layers.size() > 1 ? text(" +{}", step.layers.size() - 1) : "");
}

std::string outputs_text(const StepReport& step) { return join(step.outputs, " "); }

Json::Object timed_step_json(const StepReport& step, const Engine& engine, const Peaks& peaks) {
  Json::Object object = step_json(step, engine);
  object.emplace_back("time_us", step.time_us);
  object.emplace_back("floor_us", peaks.floor_us(step));
  return object;
}

Json::Object step_json(const StepReport& step, const Engine& engine) {
  return {{"kind", step.kind},
          {"layers", json_array(step.layers)},
          {"tactic", step.tactic},
          {"config", step.config},
          {"precision", step_precision(step, engine)},
          {"layout", step.layout},
          {"device", engine.device()},
          {"sources", json_array(step.sources)},
          {"live_bytes", step.live_bytes},
          {"inputs", json_array(step.inputs, as_text)},
          {"outputs", json_array(step.outputs, as_text)},
          {"flops", step.flops},
          {"bytes", step.traffic_bytes},
          {"kernels", step.kernel_count},
          {"trials", json_array(step.trials, trial_json)}};
}

int kernel_count(const PlanReport& plan) {
  int count = 0;
  for (const StepReport& step : plan.steps) count += step.kernel_count;
  return count;
}

}  // namespace temper::cli
