#include "cli/inputs.h"
#include "cli/open_engine.h"
#include "cli/page/page.h"
#include "cli/steps.h"
#include "cli/terminal.h"
#include "support/boundary.h"
#include "support/integers.h"
#include "support/log.h"
#include "support/option_names.h"
#include "support/ports.h"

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

Json plan_json(const StoredPlanInfo& stored) {
  return Json::Object{
      {"device", stored.device_fingerprint}, {"profile", stored.profile}, {"tuned_for", json_object(stored.tuned_for)}};
}

/// With `peaks`, the steps have been timed.
Json::Object engine_json(const Engine& engine, const PlanInfo& plan, const Peaks* peaks = nullptr) {
  const MemoryInfo memory = describe_memory(engine);
  return Json::Object{{"device", engine.device()},
                      {"device_name", device_name(engine)},
                      {"precision", precision_name(engine.precision())},
                      {"inputs", json_array(engine.inputs(), port_json)},
                      {"outputs", json_array(engine.outputs(), port_json)},
                      {"states", json_array(engine.states(), port_json)},
                      {"profiles", json_array(engine.profiles(), profile_json)},
                      {"metadata", json_object(engine.metadata())},
                      {"plans", json_array(stored_plans(engine), plan_json)},
                      {"weights", json_array(engine.weights(), port_json)},
                      {"weight_bytes", memory.weight_bytes},
                      {"activation_bytes", memory.activation_bytes},
                      {"state_bytes", memory.state_bytes},
                      {"largest_activation_bytes", memory.largest_activation_bytes},
                      {"host_copy_bytes", memory.host_copy_bytes},
                      {"peak_live_bytes", plan.peak_live_bytes},
                      {"kernels", kernel_count(plan)},
                      {"steps", json_array(plan.steps, [&](const StepInfo& step) {
                         return peaks != nullptr ? timed_step_json(step, engine, *peaks) : step_json(step, engine);
                       })}};
}

void add_port_rows(std::vector<Row>& rows, const char* role, const std::vector<TensorInfo>& ports) {
  for (const TensorInfo& port : ports)
    rows.push_back({role, text("{}: {}{}", printable(port.name), type_text(port),
                               port.layout == Layout::kChannelsLast ? ", channels-last" : "")});
}

void add_memory_rows(std::vector<Row>& rows, const MemoryInfo& memory, const PlanInfo& plan) {
  const int64_t usual_bytes = checked_add(memory.weight_bytes, memory.activation_bytes);
  const int64_t largest_bytes = checked_add(memory.weight_bytes, memory.largest_activation_bytes);
  const auto if_any = [](int64_t size_bytes, std::string_view what) {
    return size_bytes > 0 ? text(", and {} {}", byte_count_text(size_bytes), what) : "";
  };
  rows.push_back({"weights", byte_count_text(memory.weight_bytes) + if_any(memory.host_copy_bytes, "on the host")});
  rows.push_back(
      {"activations", text("{} with inputs, outputs and states; at most {} are live at once between steps",
                           byte_count_text(memory.activation_bytes), byte_count_text(plan.peak_live_bytes))});
  rows.push_back({"memory", byte_count_text(usual_bytes) + " with one context" +
                                if_any(largest_bytes > usual_bytes ? largest_bytes : 0, "at the largest shapes")});
}

void print_overview(const Engine& engine, const PlanInfo& plan) {
  constexpr size_t kLongestMetadata = 80;
  std::vector<Row> rows = {{"device", text("{} ({})", engine.device(), device_name(engine))},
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
  for (const StoredPlanInfo& stored : stored_plans(engine))
    rows.push_back({"plan", printable(stored.device_fingerprint)});
  add_memory_rows(rows, describe_memory(engine), plan);
  rows.push_back({"steps", text("{}, in {} kernels", plan.steps.size(), kernel_count(plan))});
  print_table("ll", rows);
}

Row trial_row(const TrialInfo& trial, const StepInfo& step) {
  const bool won = trial.tactic == step.tactic && trial.config == step.config;
  const std::string outcome = !trial.rejected.empty() ? printable(trial.rejected)
                              : trial.time_us > 0     ? text("{:.1f} us", trial.time_us)
                                                      : "not timed";
  return {"",     won ? "  *" : "", printable(trial.tactic), "", trial.config.empty() ? "" : printable(trial.config),
          outcome};
}

void print_steps(const PlanInfo& plan, bool with_trials) {
  std::vector<Row> rows = {{}, {"step", "kind", "tactic", "precision", "outputs", "layers"}};
  int number = 0;
  for (const StepInfo& step : plan.steps) {
    rows.push_back({text("{}", number++), step.kind, printable(step.tactic), step.precision, outputs_text(step),
                    layers_text(step)});
    if (!with_trials) continue;
    for (const TrialInfo& trial : step.trials) rows.push_back(trial_row(trial, step));
  }
  print_table("rlllll", rows);
}

Json page_data(const Engine& engine, const Profile& sizes, const InspectArguments& arguments) {
  TensorMap inputs = read_inputs(engine, arguments.inputs);
  add_missing_inputs(engine, sizes, inputs);
  Profiler profiler(engine, inputs);
  const Times times(measure_runs(profiler, {.duration_seconds = 0.5, .least_runs = 3}));
  const Peaks peaks = measure_peaks(engine, arguments.engine.build);
  Json::Object data = engine_json(engine, profiler.time_steps(), &peaks);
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
  if (!arguments.graph.empty())
    return print_line("{}", arguments.graph == "plan" ? plan_graph_text(engine) : portable_graph_text(engine));
  const PlanInfo plan = describe_plan(engine);
  if (arguments.json) {
    print_line("{}", Json(engine_json(engine, plan)));
  } else {
    print_overview(engine, plan);
    print_steps(plan, arguments.trials);
  }
}

}  // namespace temper::cli
