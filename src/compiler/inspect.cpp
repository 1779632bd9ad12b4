#include "compiler/inspect.h"

#include "compiler/footprint.h"
#include "engine/weights.h"
#include "ir/text.h"

namespace temper {
namespace {

/// What a GEMM multiplies, or else the first float among the inputs and then the outputs, or else the first output.
DType main_dtype(const StepReport& step) {
  if (step.operand_type) return *step.operand_type;
  for (const Types* types : {&step.inputs, &step.outputs})
    for (const TensorType& type : *types)
      if (is_float(type.dtype)) return type.dtype;
  return step.outputs.empty() ? DType::kF32 : step.outputs.front().dtype;
}

std::string step_precision(const StepReport& step, const LoadedEngine& engine) {
  const DType dtype = main_dtype(step);
  const bool is_gemm = step.kind == "matmul" || step.kind.starts_with("conv") || step.kind == "attention";
  if (dtype == DType::kF32 && is_gemm && engine.interface().precision == Precision::kTF32 &&
      !engine.device().location().is_host())
    return "tf32";
  if (is_byte_integer(dtype)) return "int8";
  if (is_fp8(dtype)) return "fp8";
  const std::string name(dtype_name(dtype));
  return name.starts_with('f') ? "fp" + name.substr(1) : name;
}

std::vector<std::string> type_texts(const Types& types) {
  std::vector<std::string> texts;
  for (const TensorType& type : types) texts.push_back(type.str());
  return texts;
}

StepInfo step_info(const LoadedEngine& engine, const StepReport& step) {
  std::vector<TrialInfo> trials;
  for (const Trial& trial : step.trials) trials.push_back({trial.tactic, trial.config, trial.time_us, trial.rejected});
  return {.kind = step.kind,
          .layers = step.layers,
          .tactic = step.tactic,
          .config = step.config,
          .precision = step_precision(step, engine),
          .layout = step.layout,
          .inputs = type_texts(step.inputs),
          .outputs = type_texts(step.outputs),
          .sources = step.sources,
          .trials = std::move(trials),
          .flops = step.flops,
          .traffic_bytes = step.traffic_bytes,
          .live_bytes = step.live_bytes,
          .kernel_count = step.kernel_count,
          .time_us = step.time_us};
}

}  // namespace

const Executable& executable_for(const LoadedEngine& engine, int profile) {
  if (profile < 0 || profile >= count_of(engine.executables))
    fail(Code::kInvalidArgument, "there is no profile {}: the engine has {}", profile, engine.executables.size());
  return *engine.executables[profile];
}

PlanInfo plan_info(const LoadedEngine& engine, const PlanReport& plan) {
  PlanInfo described{.activation_bytes = plan.activation_bytes, .peak_live_bytes = plan.peak_live_bytes};
  for (const StepReport& step : plan.steps) described.steps.push_back(step_info(engine, step));
  return described;
}

MemoryInfo memory_info(const LoadedEngine& engine) {
  const Footprint usual = footprint_of(engine, &Range::opt);
  return {.weight_bytes = usual.weight_bytes(),
          .activation_bytes = usual.activation_bytes(),
          .state_bytes = usual.state_bytes,
          .largest_activation_bytes = footprint_of(engine, &Range::max).activation_bytes(),
          .host_copy_bytes = engine.device().location().is_host() ? 0 : engine.held.weights().held_bytes()};
}

std::string text_of_graph(const LoadedEngine& engine, const Graph& graph) {
  WeightWriter weights(&engine.held.weights());
  return print_graph(graph, {.store_weight = [&](const Tensor& tensor) { return weights.store(tensor); }});
}

}  // namespace temper
