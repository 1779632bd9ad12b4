#include "cli/trtexec/reports.h"

#include "cli/json.h"
#include "cli/steps.h"
#include "cli/trtexec/ports.h"
#include "support/boundary.h"
#include "support/log.h"
#include "support/ports.h"
#include "support/tensors.h"
#include "temper/profiler.h"

namespace temper::cli {
namespace {

void report_layers(const Flags& flags, const Engine& engine) {
  if (!flags.has("dumpLayerInfo") && !flags.has("exportLayerInfo")) return;
  Json::Array layers;
  for (const StepInfo& step : describe_plan(engine).steps) {
    if (flags.has("dumpLayerInfo"))
      log(LogLevel::kInfo, "Name: {}, LayerType: {}, TacticName: {}", layers_text(step), step.kind,
          printable(step.tactic));
    layers.emplace_back(
        Json::Object{{"Name", join(step.layers, " + ")}, {"LayerType", step.kind}, {"TacticName", step.tactic}});
  }
  Json::Array bindings;
  for (const auto* ports : {&engine.inputs(), &engine.outputs()})
    for (const TensorInfo& port : *ports) bindings.emplace_back(port.name);
  if (flags.has("exportLayerInfo"))
    write_json(flags.value("exportLayerInfo"), Json::Object{{"Layers", layers}, {"Bindings", bindings}});
}

void report_ranges(const Engine& engine) {
  for (size_t index = 0; index < engine.profiles().size(); ++index) {
    const std::map<std::string, Range>& dims = engine.profiles()[index].dims;
    for (const TensorInfo& input : engine.inputs()) {
      const auto shape_at = [&](int64_t Range::* end) {
        Ints shape = input.shape;
        for (size_t axis = 0; axis < shape.size(); ++axis)
          if (dims.contains(input.dim_names[axis])) shape[axis] = dims.at(input.dim_names[axis]).*end;
        return join(shape, "x");
      };
      log(LogLevel::kInfo, "Model input {} (profile {}): min={}, opt={}, max={}", printable(input.name), index,
          shape_at(&Range::min), shape_at(&Range::opt), shape_at(&Range::max));
    }
  }
}

void report_weights(const Engine& engine) {
  if (!engine.is_refittable()) return log(LogLevel::kWarning, "--dumpRefit: the engine was built without --refit");
  for (const TensorInfo& weight : engine.weights())
    log(LogLevel::kInfo, "Refittable weights: {} {}", printable(weight.name), type_text(weight));
}

}  // namespace

void report_engine(const Flags& flags, const Engine& engine) {
  report_layers(flags, engine);
  if (flags.has("dumpOptimizationProfile")) report_ranges(engine);
  if (flags.has("dumpRefit")) report_weights(engine);
}

bool wants_outputs(const Flags& flags) {
  return flags.has("dumpOutput") || flags.has("exportOutput") || flags.has("dumpRawBindingsToFile");
}

void report_outputs(const Flags& flags, const Engine& engine, const TensorMap& inputs) {
  if (!wants_outputs(flags)) return;
  const TensorMap outputs = engine.run(inputs);
  if (flags.has("dumpRawBindingsToFile")) {
    for (const TensorInfo& input : engine.inputs()) write_raw_tensor(input, "input", inputs.at(input.name));
    for (const TensorInfo& output : engine.outputs()) write_raw_tensor(output, "output", outputs.at(output.name));
  }
  Json::Array entries;
  for (const TensorInfo& output : engine.outputs()) {
    const Tensor tensor = outputs.at(output.name).dense();
    const std::string dimensions = join(tensor.shape(), "x");
    if (flags.has("dumpOutput"))
      log(LogLevel::kInfo, "{}: ({})\n{}", printable(output.name), dimensions, join(to_doubles(tensor), " "));
    const Json::Array values = is_float(tensor.dtype()) ? json_array(to_doubles(tensor)) : json_array(to_ints(tensor));
    entries.emplace_back(Json::Object{{"name", output.name}, {"dimensions", dimensions}, {"values", values}});
  }
  if (flags.has("exportOutput")) write_json(flags.value("exportOutput"), entries);
}

// Each step has one steady time, so that is its total, its average and its median over a count of one.
void report_profile(const Flags& flags, const Engine& engine, const TensorMap& inputs) {
  if (!flags.has("dumpProfile") && !flags.has("exportProfile")) return;
  const PlanInfo plan = Profiler(engine, inputs).time_steps();
  double total_us = 0;
  for (const StepInfo& step : plan.steps) total_us += step.time_us;
  if (flags.has("dumpProfile"))
    log(LogLevel::kInfo, "=== Profile (1 iterations ) ===\n   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer");
  Json::Array entries = {Json::Object{{"count", 1}}};
  for (const StepInfo& step : plan.steps) {
    const double ms = step.time_us / 1000;
    const double percentage = 100 * step.time_us / total_us;
    if (flags.has("dumpProfile"))
      log(LogLevel::kInfo, "{0:11.4f} {0:12.4f} {0:12.4f} {1:9.1f}   {2}", ms, percentage, layers_text(step));
    entries.emplace_back(Json::Object{{"name", join(step.layers, " + ")},
                                      {"timeMs", ms},
                                      {"averageMs", ms},
                                      {"medianMs", ms},
                                      {"percentage", percentage}});
  }
  if (flags.has("exportProfile")) write_json(flags.value("exportProfile"), entries);
}

void report_times(const Flags& flags, const Performance& times) {
  if (!flags.has("exportTimes")) return;
  Json::Array entries;
  for (size_t i = 0; i < times.compute.size(); ++i)
    entries.emplace_back(Json::Object{{"h2dMs", times.to_device[i]},
                                      {"computeMs", times.compute[i]},
                                      {"d2hMs", times.to_host[i]},
                                      {"latencyMs", times.latency[i]}});
  write_json(flags.value("exportTimes"), entries);
}

}  // namespace temper::cli
