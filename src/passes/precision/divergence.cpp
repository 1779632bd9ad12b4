#include "passes/precision/divergence.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <map>

#include "ir/rebuild.h"
#include "passes/patterns.h"
#include "passes/precision/probes.h"
#include "support/tensors.h"

namespace temper {
namespace {

DType widened(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16 ? DType::kF32 : dtype; }

Op widened(const Op& op) {
  return with_subgraphs(op, widen_floats).with_fields([](std::string_view /*name*/, FieldRef field) {
    if (auto* const* dtype = std::get_if<DType*>(&field)) **dtype = widened(**dtype);
    if (auto* const* tensor = std::get_if<Tensor*>(&field)) **tensor = convert(**tensor, widened((*tensor)->dtype()));
    if (auto* const* types = std::get_if<Types*>(&field)) {
      for (TensorType& type : **types) type.dtype = widened(type.dtype);
    }
  });
}

std::string_view op_name(const Op& op) { return op.is<Map>() ? info(op.as<Map>()->op).name : op.name(); }

struct Reading {
  ValueId value = 0;
  std::string key;
  double peak = 0;
  double non_finite_count = 0;
  Tensor sample;
};

Values summarise(Builder& b, Value x) {
  constexpr int64_t kSampleSize = 4096;
  const Dim count = element_count(x.shape());
  const Value flat = b.cast(b.reshape(x, {count}), DType::kF32);
  const Value is_finite = b.less(b.abs(flat), std::numeric_limits<double>::infinity());
  // An odd stride samples every channel if their number is a power of two.
  const Dim step = floor_div(count, 2 * kSampleSize) * 2 + 1;
  return {finite_peak(b, x), b.sum(b.cast(~is_finite, DType::kF32), {0}),
          b.slice(flat, 0, 0, ceil_div(count, step), step)};
}

std::vector<Reading> read_values(const Graph& graph, const MakeRunner& make_runner, const Tensors& inputs) {
  const ProbedGraph probed = with_probes(graph, [&](Builder& b, ValueId id, Value x) {
    return graph.producer(id) != nullptr && does_work(graph.producer(id)->op) ? summarise(b, x) : Values{};
  });
  if (probed.graph.outputs.empty()) return {};
  const Tensors outputs = make_runner(probed.graph)(as_inputs_of(graph, inputs));
  std::vector<Reading> readings;
  for (ValueId id = 0; id < count_of(graph.values); ++id) {
    const int at = probed.first_output[id];
    if (at < 0) continue;
    const Node& node = *graph.producer(id);
    const std::string key = text("{} {} {}", op_name(node.op), bracketed(graph.type(id).shape), join(node.layers, " "));
    readings.push_back({id, key, to_doubles(outputs[at])[0], to_doubles(outputs[at + 1])[0], outputs[at + 2]});
  }
  return readings;
}

/// The largest peak among a node's result and inputs. A cast or a view stands for what it came from.
double peak_around(const Graph& graph, ValueId result, const std::vector<double>& peaks) {
  double peak = peaks[result];
  for (ValueId input : graph.producer(result)->inputs) {
    if (graph.type(input).dtype != graph.type(result).dtype) continue;
    for (const Node* node = graph.producer(input); node != nullptr && !does_work(node->op) && !node->inputs.empty();
         node = graph.producer(input)) {
      input = node->inputs[0];
    }
    peak = std::max(peak, peaks[input]);
  }
  return peak;
}

}  // namespace

Graph widen_floats(const Graph& graph) {
  Graph result = graph;
  for (ValueInfo& value : result.values) value.type.dtype = widened(value.type.dtype);
  for (Node& node : result.nodes) node.op = widened(node.op);
  const auto keep_bits = [&](Builder& b, const Node& node, const Values& inputs) -> std::optional<Values> {
    if (!is_map(node.op, ScalarOp::kBitcast)) return std::nullopt;
    const DType to = graph.type(node.outputs[0]).dtype;
    return Values{b.cast(b.bitcast(b.cast(inputs[0], graph.type(node.inputs[0]).dtype), to), widened(to))};
  };
  return rebuild(result, keep_bits, Folding::kOff);
}

std::vector<LayerDifference> compare_layers(const Graph& graph, const MakeRunner& make_runner, const Graph& reference,
                                            const MakeRunner& make_reference_runner, const Tensors& inputs) {
  std::map<std::string, std::deque<Reading>> expected;
  for (Reading& reading : read_values(reference, make_reference_runner, inputs)) {
    expected[reading.key].push_back(std::move(reading));
  }
  std::vector<LayerDifference> differences;
  std::vector<double> reference_peaks(graph.values.size(), 0);
  for (const Reading& actual : read_values(graph, make_runner, inputs)) {
    std::deque<Reading>& candidates = expected[actual.key];
    if (candidates.empty()) continue;
    const Reading& wanted = candidates.front();
    const Node& node = *graph.producer(actual.value);
    const DType dtype = graph.type(actual.value).dtype;
    reference_peaks[actual.value] = wanted.peak;
    // A probe that is fused with its value may see it before it is rounded to infinity.
    const bool overflows = actual.non_finite_count > wanted.non_finite_count || actual.peak > highest_value(dtype);
    differences.push_back({.layers = node.layers,
                           .op = std::string(op_name(node.op)),
                           .dtype = dtype,
                           .error = relative_error(actual.sample, wanted.sample),
                           .reference_peak = wanted.peak,
                           .overflows = overflows,
                           .lacks_range = peak_around(graph, actual.value, reference_peaks) > highest_value(dtype)});
    candidates.pop_front();
  }
  return differences;
}

}  // namespace temper
