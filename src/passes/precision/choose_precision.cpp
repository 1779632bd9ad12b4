#include "passes/precision/choose_precision.h"

#include <algorithm>

#include "passes/patterns.h"
#include "passes/ports.h"
#include "passes/precision/error_budget.h"
#include "passes/precision/int8.h"
#include "passes/precision/probes.h"
#include "support/log.h"

namespace temper {
namespace {

/// "3 layers ("a", "b", "c")", for the marked nodes that compute something.
std::string layers_text(const Graph& graph, const std::vector<bool>& is_marked) {
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    if (!is_marked[id] || !does_work(node.op)) continue;
    if (!node.layers.empty() && seen.insert(node.layers.front()).second) names.push_back(quote(node.layers.front()));
  }
  return text("{} layer{} ({})", names.size(), names.size() == 1 ? "" : "s", join(names, ", "));
}

bool has_any(const std::vector<bool>& marks) { return std::count(marks.begin(), marks.end(), true) > 0; }

std::vector<bool> either(std::vector<bool> a, const std::vector<bool>& b) {
  for (std::size_t i = 0; i < b.size(); ++i) a[i] = a[i] || b[i];
  return a;
}

std::vector<bool> find_overflows(const Graph& graph, const PassOptions& options) {
  // Only f16 has a range that networks exceed.
  if (options.samples.inputs.empty() || options.float_type != DType::kF16) return std::vector<bool>(graph.nodes.size());
  const std::vector<double> peaks = measure_peaks(graph, options.samples);
  std::vector<bool> overflows = nodes_near_overflow(graph, peaks, options.float_type);
  if (has_any(overflows)) {
    log(LogLevel::kInfo, "values of up to {:.3g} would overflow f16, so these stay f32: {}",
        *std::max_element(peaks.begin(), peaks.end()), layers_text(graph, overflows));
  }
  return overflows;
}

/// `int8` is empty, or is the plan for `graph`.
Graph reduce_precision(const Graph& graph, const PassOptions& options, Int8Plan int8, std::vector<bool> is_spared) {
  if (int8.empty()) return narrow_floats(graph, {options.float_type, options.layer_types, is_spared});
  auto entry = int8.begin();
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    if (!is_product(graph.nodes[id].op)) continue;
    if (is_spared[id] || type_by_name(graph.nodes[id], options.layer_types)) entry->reset();
    // A product is quantised from f32.
    is_spared[id] = is_spared[id] || entry->has_value();
    ++entry;
  }
  return quantize_products(narrow_floats(graph, {options.float_type, options.layer_types, is_spared}), int8);
}

Int8Plan plan_int8(const Graph& graph, const PassOptions& options) {
  if (!options.int8) return {};
  if (options.samples.inputs.empty()) {
    fail(Code::kInvalidArgument, "INT8 needs sample inputs to measure ranges on\nnote: give calibration data");
  }
  Int8Plan plan = calibrate_int8(graph, options.samples, *options.int8);
  const auto planned = std::count_if(plan.begin(), plan.end(), [](const auto& entry) { return entry.has_value(); });
  log(planned == 0 ? LogLevel::kWarning : LogLevel::kInfo, "{} of {} matmuls and convolutions suit INT8", planned,
      plan.size());
  if (planned > 0 && !options.has_integer_kernels) {
    log(LogLevel::kWarning,
        "this device has no INT8 kernels: the engine will be smaller, but slower than without INT8");
  }
  return plan;
}

}  // namespace

Graph choose_precision(Graph graph, const PassOptions& options, const std::function<Graph(Graph)>& tidy) {
  if (options.max_error && !(*options.max_error > 0)) {
    fail(Code::kInvalidArgument, "the error budget is {}, but must be above zero", *options.max_error);
  }
  if (options.max_error && options.samples.inputs.empty()) {
    fail(Code::kInvalidArgument,
         "an error budget needs sample inputs to measure the error on\nnote: give calibration data");
  }
  if (options.float_type == DType::kF32 && options.layer_types.empty() && !options.io_float_type && !options.int8)
    return graph;
  const std::vector<Tensors> expected =
      options.max_error ? options.samples.run(graph, "running in f32") : std::vector<Tensors>();
  if (options.io_float_type) graph = with_float_ports(graph, *options.io_float_type);

  std::vector<bool> is_spared = find_overflows(graph, options);
  const Int8Plan int8 = plan_int8(graph, options);
  const auto narrow = [&](const std::vector<bool>& also_spared) {
    return reduce_precision(graph, options, int8, either(is_spared, also_spared));
  };
  if (options.max_error) {
    const auto reduce = [&](const std::vector<bool>& also_spared) { return tidy(narrow(also_spared)); };
    const BudgetChoice choice = meet_error_budget(graph, reduce, options.samples, expected, *options.max_error);
    if (has_any(choice.is_spared)) {
      log(LogLevel::kInfo, "to bring the error from {:.2g} to {:.2g}, these stay f32: {}", choice.error_without_sparing,
          choice.error, layers_text(graph, choice.is_spared));
    } else {
      log(LogLevel::kInfo, "the error on the samples is {:.2g}, within the budget", choice.error);
    }
    is_spared = either(is_spared, choice.is_spared);
  }
  // Without the old graph, each f32 weight is freed as soon as it is narrowed.
  graph = narrow({});
  return tidy(std::move(graph));
}

}  // namespace temper
