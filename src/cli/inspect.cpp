#include "api/boundary.h"
#include "api/footprint.h"
#include "api/profiles.h"
#include "api/state.h"
#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/page/page.h"
#include "cli/steps.h"
#include "cli/terminal.h"
#include "engine/weights.h"
#include "ir/text.h"
#include "support/log.h"

namespace temper::cli {
namespace {

Json port_json(const TensorInfo& port) {
  Json::Array shape;
  for (size_t axis = 0; axis < port.shape.size(); ++axis)
    shape.push_back(port.shape[axis] < 0 ? Json(port.dim_names[axis]) : Json(port.shape[axis]));
  return Json::Object{
      {"name", port.name}, {"dtype", dtype_name(port.dtype)}, {"shape", shape}, {"layout", layout_name(port.layout)}};
}

Json profile_json(const Profile& profile) {
  Json::Object ranges;
  for (const auto& [name, range] : profile.dims)
    ranges.emplace_back(name, Json::Object{{"min", range.min}, {"opt", range.opt}, {"max", range.max}});
  return ranges;
}

Json plan_json(const StoredPlan& stored) {
  return Json::Object{{"device", stored.plan->device_fingerprint},
                      {"profile", stored.profile},
                      {"tuned_for", json_object(stored.plan->typical)}};
}

/// An engine on a GPU keeps its weights on the host too, so that it can be saved.
int64_t host_copy_bytes(const LoadedEngine& loaded) {
  return loaded.device().location().is_host() ? 0 : loaded.held.weights().held_bytes();
}

/// With `peaks`, the steps have been timed.
Json::Object engine_json(const Engine& engine, const PlanReport& plan, const Peaks* peaks = nullptr) {
  const LoadedEngine& loaded = *engine.state().loaded;
  const Footprint memory = footprint_of(loaded, &Range::opt);
  return Json::Object{{"device", engine.device()},
                      {"device_name", loaded.device().name()},
                      {"precision", precision_name(engine.precision())},
                      {"inputs", json_array(engine.inputs(), port_json)},
                      {"outputs", json_array(engine.outputs(), port_json)},
                      {"states", json_array(engine.states(), port_json)},
                      {"profiles", json_array(engine.profiles(), profile_json)},
                      {"metadata", json_object(engine.metadata())},
                      {"plans", json_array(loaded.held.plans(), plan_json)},
                      {"weights", json_array(engine.weights(), port_json)},
                      {"weight_bytes", memory.weight_bytes()},
                      {"activation_bytes", memory.activation_bytes()},
                      {"state_bytes", memory.state_bytes},
                      {"largest_activation_bytes", footprint_of(loaded, &Range::max).activation_bytes()},
                      {"host_copy_bytes", host_copy_bytes(loaded)},
                      {"peak_live_bytes", plan.peak_live_bytes},
                      {"kernels", kernel_count(plan)},
                      {"steps", json_array(plan.steps, [&](const StepReport& step) {
                         return peaks != nullptr ? timed_step_json(step, engine, *peaks) : step_json(step, engine);
                       })}};
}

void add_port_rows(std::vector<Row>& rows, const char* role, const std::vector<TensorInfo>& ports) {
  for (const TensorInfo& port : ports)
    rows.push_back({role, text("{}: {}{}", printable(port.name), type_text(port),
                               port.layout == Layout::kChannelsLast ? ", channels-last" : "")});
}

void add_memory_rows(std::vector<Row>& rows, const LoadedEngine& loaded, const PlanReport& plan) {
  const Footprint usual = footprint_of(loaded, &Range::opt);
  const Footprint largest = footprint_of(loaded, &Range::max);
  const auto if_any = [](int64_t size_bytes, std::string_view what) {
    return size_bytes > 0 ? text(", and {} {}", byte_count_text(size_bytes), what) : "";
  };
  rows.push_back({"weights", byte_count_text(usual.weight_bytes()) + if_any(host_copy_bytes(loaded), "on the host")});
  rows.push_back(
      {"activations", text("{} with inputs, outputs and states; at most {} are live at once between steps",
                           byte_count_text(usual.activation_bytes()), byte_count_text(plan.peak_live_bytes))});
  rows.push_back({"memory", byte_count_text(usual.total_bytes()) + " with one context" +
                                if_any(largest.total_bytes() > usual.total_bytes() ? largest.total_bytes() : 0,
                                       "at the largest shapes")});
}

void print_overview(const Engine& engine, const PlanReport& plan) {
  constexpr size_t kLongestMetadata = 80;
  const LoadedEngine& loaded = *engine.state().loaded;
  std::vector<Row> rows = {{"device", text("{} ({})", engine.device(), loaded.device().name())},
                           {"precision", std::string(precision_name(engine.precision()))}};
  add_port_rows(rows, "input", engine.inputs());
  add_port_rows(rows, "output", engine.outputs());
  add_port_rows(rows, "state", engine.states());
  for (const Profile& profile : engine.profiles()) {
    std::vector<std::string> ranges;
    for (const auto& [name, range] : profile.dims) ranges.push_back(text("{}={}", printable(name), range_text(range)));
    if (!ranges.empty()) rows.push_back({"profile", join(ranges, " ")});
  }
  for (const auto& [key, value] : engine.metadata())
    rows.push_back({"metadata", text("{} = {}{}", printable(key), quote(value.substr(0, kLongestMetadata)),
                                     value.size() > kLongestMetadata ? "..." : "")});
  for (const StoredPlan& stored : loaded.held.plans())
    rows.push_back({"plan", printable(stored.plan->device_fingerprint)});
  add_memory_rows(rows, loaded, plan);
  rows.push_back({"steps", text("{}, in {} kernels", plan.steps.size(), kernel_count(plan))});
  print_table("ll", rows);
}

Row trial_row(const Trial& trial, const StepReport& step) {
  const bool won = trial.tactic == step.tactic && trial.config == step.config;
  const std::string outcome = !trial.rejected.empty() ? printable(trial.rejected)
                              : trial.time_us > 0     ? text("{:.1f} us", trial.time_us)
                                                      : "not timed";
  return {"",     won ? "  *" : "", printable(trial.tactic), "", trial.config.empty() ? "" : printable(trial.config),
          outcome};
}

void print_steps(const Engine& engine, const PlanReport& plan, bool with_trials) {
  std::vector<Row> rows = {{}, {"step", "kind", "tactic", "precision", "outputs", "layers"}};
  int number = 0;
  for (const StepReport& step : plan.steps) {
    rows.push_back({text("{}", number++), step.kind, printable(step.tactic), step_precision(step, engine),
                    outputs_text(step), layers_text(step)});
    if (!with_trials) continue;
    for (const Trial& trial : step.trials) rows.push_back(trial_row(trial, step));
  }
  print_table("rlllll", rows);
}

void print_graph_text(const Graph& graph, const WeightBlock& block) {
  WeightWriter weights(&block);
  print_line("{}", print_graph(graph, {.store_weight = [&](const Tensor& tensor) { return weights.store(tensor); }}));
}

Json page_data(const Engine& engine, const Profile& sizes, const InspectArguments& arguments) {
  TensorMap inputs = read_inputs(engine, arguments.inputs);
  add_missing_inputs(engine, sizes, inputs);
  TimedRun run(engine, inputs);
  const Times times(run.measure({.duration_seconds = 0.5, .least_runs = 3}));
  const Peaks peaks = measure_peaks(engine, arguments.engine.build);
  Json::Object data = engine_json(engine, run.session.profile(run.inputs), &peaks);
  data.emplace_back("file", std::filesystem::path(arguments.engine.file).filename().string());
  data.emplace_back("median_ms", times.median());
  return data;
}

}  // namespace

void inspect_command(const InspectArguments& arguments) {
  check_output(arguments.engine, arguments.html_file);
  Profile sizes;
  const Engine engine = open_engine(arguments.engine, arguments.html_file.empty() ? nullptr : &sizes);
  if (!arguments.html_file.empty()) {
    write_page(arguments.html_file, page_data(engine, sizes, arguments));
    log(LogLevel::kInfo, "wrote {}", printable(arguments.html_file));
    if (!arguments.json && arguments.graph.empty()) return;
  }
  const LoadedEngine& loaded = *engine.state().loaded;
  const Executable& executable = *loaded.executables.front();
  if (!arguments.graph.empty()) {
    print_graph_text(arguments.graph == "plan" ? executable.plan().graph : loaded.outline(), loaded.held.weights());
    return;
  }
  const PlanReport plan = report(executable);
  if (arguments.json) {
    print_line("{}", Json(engine_json(engine, plan)));
  } else {
    print_overview(engine, plan);
    print_steps(engine, plan, arguments.trials);
  }
}

}  // namespace temper::cli
