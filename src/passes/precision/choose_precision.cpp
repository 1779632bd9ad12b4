#include "passes/precision/choose_precision.h"

#include <algorithm>

#include "passes/patterns.h"
#include "passes/ports.h"
#include "passes/precision/error_budget.h"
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

}  // namespace

Graph choose_precision(Graph graph, const PassOptions& options, const std::function<Graph(Graph)>& tidy) {
  if (options.max_error && !(*options.max_error > 0)) {
    fail(Code::kInvalidArgument, "the error budget is {}, but must be above zero", *options.max_error);
  }
  if (options.max_error && options.samples.inputs.empty()) {
    fail(Code::kInvalidArgument,
         "an error budget needs sample inputs to measure the error on\nnote: give calibration data");
  }
  if (options.float_type == DType::kF32 && options.layer_types.empty() && !options.io_float_type) return graph;
  const std::vector<Tensors> expected =
      options.max_error ? options.samples.run(graph, "running in f32") : std::vector<Tensors>();
  if (options.io_float_type) graph = with_float_ports(graph, *options.io_float_type);

  std::vector<bool> is_spared = find_overflows(graph, options);
  const auto narrow = [&](const std::vector<bool>& also_spared) {
    return narrow_floats(graph, {options.float_type, options.layer_types, either(is_spared, also_spared)});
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
