#include "passes/precision/choose_precision.h"

#include <algorithm>
#include <utility>

#include "passes/patterns.h"
#include "passes/ports.h"
#include "passes/precision/calibration.h"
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

/// Extends the marks to whole layers. A calibration cache stores only layer names, and a build from it must match this
/// one.
std::vector<bool> by_whole_layers(const Graph& graph, const std::vector<bool>& is_marked) {
  std::vector<bool> result = nodes_of_layers(graph, marked_layers(graph, is_marked));
  for (NodeId id = 0; id < count_of(is_marked); ++id)
    if (is_marked[id] && graph.nodes[id].layers.empty()) result[id] = true;
  return result;
}

/// What there is to know from samples: the ranges to quantise to, and the nodes that would overflow.
struct Findings {
  QuantizationPlan plan;
  std::vector<bool> overflows;
};

// Only f16 has a range that networks exceed.
bool may_overflow(const PassOptions& options) { return options.float_type == DType::kF16; }

bool quantizes(const PassOptions& options) { return options.quantize != Quantization::kNone; }
std::string_view format_name(const PassOptions& options) {
  return options.quantize == Quantization::kFP8 ? "FP8" : "INT8";
}

int64_t count_planned(const QuantizationPlan& plan) {
  return std::count_if(plan.begin(), plan.end(), [](const auto& entry) { return entry.has_value(); });
}

Findings measure(const Graph& graph, const PassOptions& options, const Samples& samples, Calibration& calibration) {
  Findings found{.overflows = std::vector<bool>(graph.nodes.size())};
  if (may_overflow(options)) {
    const std::vector<double> peaks = measure_peaks(graph, samples);
    found.overflows = by_whole_layers(graph, nodes_near_overflow(graph, peaks, options.float_type));
    calibration.overflowing = marked_layers(graph, found.overflows);
    if (has_any(found.overflows)) {
      log(LogLevel::kInfo, "values of up to {:.3g} would overflow f16, so these stay f32: {}",
          *std::max_element(peaks.begin(), peaks.end()), layers_text(graph, found.overflows));
    }
  }
  if (quantizes(options)) {
    found.plan = calibrate_inputs(graph, samples, options.calibration_method);
    calibration.ranges = ranges_by_layer(graph, found.plan, options.calibration_method);
  }
  return found;
}

void report_missing_ranges(const Graph& graph, const QuantizationPlan& plan, const Calibration& calibration) {
  std::vector<bool> is_missing;
  auto entry = plan.begin();
  for (const Node& node : graph.nodes)
    is_missing.push_back(is_gemm(node.op) && !(entry++)->has_value() && suits_quantization(graph, node));
  if (!has_any(is_missing)) return;
  if (count_planned(plan) == 0 && calibration.origin != Calibration::Origin::kEngine) {
    fail(Code::kInvalidArgument,
         "the calibration cache has a range for none of the model's {}\nnote: it may be of another model",
         layers_text(graph, is_missing));
  }
  log(LogLevel::kWarning, "there is no calibrated range for these, so they are not quantised: {}",
      layers_text(graph, is_missing));
}

Findings recall(const Graph& graph, const PassOptions& options, const Calibration& calibration) {
  Findings found{.overflows = nodes_of_layers(
                     graph, may_overflow(options) ? calibration.overflowing.value_or(LayerSet()) : LayerSet())};
  if (has_any(found.overflows))
    log(LogLevel::kInfo, "these would overflow f16, so they stay f32: {}", layers_text(graph, found.overflows));
  if (!quantizes(options)) return found;
  if (calibration.origin == Calibration::Origin::kNone)
    fail(Code::kInvalidArgument,
         "{} needs sample inputs to measure ranges on\nnote: give calibration data, or a calibration cache",
         format_name(options));
  found.plan = plan_from_calibration(graph, calibration);
  report_missing_ranges(graph, found.plan, calibration);
  return found;
}

Findings calibrate(const Graph& graph, const PassOptions& options, Calibration& calibration) {
  using enum Calibration::Origin;
  const Samples& samples = options.samples;
  const bool has_samples = !samples.inputs.empty();
  const bool is_wanted = quantizes(options) || may_overflow(options);
  if (!is_wanted || calibration.origin == kEngine || (!has_samples && calibration.origin != kCache))
    return recall(graph, options, calibration);

  const std::uint64_t weights_hash = hash_weights(graph);
  const bool has_other_weights = calibration.weights_hash != weights_hash;
  if (has_samples && (has_other_weights || calibration.samples_hash != samples.hash)) {
    if (calibration.origin != kNone)
      log(LogLevel::kInfo, "the calibration cache is not used: it is not known to be of these samples and weights");
    calibration = {.weights_hash = weights_hash, .samples_hash = samples.hash};
  }
  const bool is_complete =
      (!may_overflow(options) || calibration.overflowing) &&
      (!quantizes(options) || (calibration.ranges && calibration.ranges->method == options.calibration_method));
  if (has_samples && !is_complete) {
    calibration.origin = kMeasured;
    return measure(graph, options, samples, calibration);
  }
  Findings found = recall(graph, options, calibration);
  log(has_other_weights ? LogLevel::kWarning : LogLevel::kInfo, "using the calibration cache{}",
      has_other_weights ? ", although it was measured with other weights" : "");
  return found;
}

/// `plan` is empty, or is that for `graph`.
Graph reduce_precision(const Graph& graph, const PassOptions& options, QuantizationPlan plan,
                       std::vector<bool> is_spared) {
  if (plan.empty()) return narrow_floats(graph, {options.float_type, options.layer_types, is_spared});
  std::vector<bool> is_quantized(graph.nodes.size());
  auto entry = plan.begin();
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    if (!is_gemm(graph.nodes[id].op)) continue;
    if (is_spared[id] || type_by_name(graph.nodes[id], options.layer_types)) entry->reset();
    // A GEMM is quantised from f32.
    is_quantized[id] = entry->has_value();
    is_spared[id] = is_spared[id] || is_quantized[id];
    ++entry;
  }
  const std::vector<bool> is_byte_move = find_byte_moves(graph, plan);
  share_grids(graph, is_byte_move, plan);
  const FloatPolicy policy{options.float_type, options.layer_types, either(is_spared, is_byte_move), is_quantized};
  return quantize_gemms(narrow_floats(graph, policy), plan, options.quantize, options.float_type);
}

/// In FP8 ResNet-50 is a third slower than in FP16, since its residuals cannot stay in bytes with only three bits of
/// precision.
void leave_out_convolutions(const Graph& graph, QuantizationPlan& plan) {
  bool has_left_out = false;
  auto entry = plan.begin();
  for (const Node& node : graph.nodes) {
    if (!is_gemm(node.op)) continue;
    if (!node.op.is<MatMul>()) has_left_out |= std::exchange(*entry, std::nullopt).has_value();
    ++entry;
  }
  if (has_left_out) log(LogLevel::kInfo, "FP8 is for matmuls; convolutions are faster and more accurate in INT8");
}

void report_quantization(const QuantizationPlan& plan, const PassOptions& options) {
  const int64_t planned = count_planned(plan);
  log(planned == 0 ? LogLevel::kWarning : LogLevel::kInfo, "{} of {} matmuls and convolutions suit {}", planned,
      plan.size(), format_name(options));
}

}  // namespace

Graph choose_precision(Graph graph, const PassOptions& options, const std::function<Graph(Graph)>& tidy) {
  if (options.max_error && !(*options.max_error > 0)) {
    fail(Code::kInvalidArgument, "the error budget is {}, but must be above zero", *options.max_error);
  }
  const Samples& samples = options.samples;
  if (options.max_error && samples.inputs.empty()) {
    fail(Code::kInvalidArgument,
         "an error budget needs sample inputs to measure the error on\nnote: give calibration data");
  }
  if (options.float_type == DType::kF32 && options.layer_types.empty() && !options.io_float_type && !quantizes(options))
    return graph;
  const SampleList expected = options.max_error ? samples.run(graph, "running in f32") : SampleList();
  if (options.io_float_type) graph = with_float_ports(graph, *options.io_float_type);

  Calibration unkept;
  Calibration& calibration = options.calibration != nullptr ? *options.calibration : unkept;
  Findings found = calibrate(graph, options, calibration);
  if (options.quantize == Quantization::kFP8) leave_out_convolutions(graph, found.plan);
  if (quantizes(options)) report_quantization(found.plan, options);
  std::vector<bool> is_spared = either(found.overflows, nodes_of_layers(graph, calibration.sensitive));
  const auto narrow = [&](const std::vector<bool>& also_spared) {
    return reduce_precision(graph, options, found.plan, either(is_spared, by_whole_layers(graph, also_spared)));
  };
  if (options.max_error) {
    const auto reduce = [&](const std::vector<bool>& also_spared) { return tidy(narrow(also_spared)); };
    const BudgetChoice choice = meet_error_budget(graph, reduce, samples, expected, *options.max_error);
    if (has_any(choice.is_spared)) {
      log(LogLevel::kInfo, "to bring the error from {:.2g} to {:.2g}, these stay f32: {}", choice.error_without_sparing,
          choice.error, layers_text(graph, choice.is_spared));
    } else {
      log(LogLevel::kInfo, "the error on the samples is {:.2g}, within the budget", choice.error);
    }
    is_spared = either(is_spared, by_whole_layers(graph, choice.is_spared));
    calibration.sensitive = marked_layers(graph, choice.is_spared);
  }
  // Without the old graph, each f32 weight is freed as soon as it is narrowed.
  graph = narrow({});
  return tidy(std::move(graph));
}

}  // namespace temper
