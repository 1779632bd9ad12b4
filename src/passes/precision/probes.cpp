#include "passes/precision/probes.h"

#include <algorithm>
#include <limits>

#include "support/tensors.h"

namespace temper {

ProbedGraph with_probes(const Graph& graph, const Probe& probe) {
  Builder b(Folding::kOff);
  Values copies(graph.values.size());
  std::vector<int> first_output(graph.values.size(), -1);
  const auto define = [&](ValueId id, Value value) {
    copies[id] = value;
    if (!is_float(value.dtype()) || value.constant() != nullptr) return;
    for (const Value& result : probe(b, id, value)) {
      const int position = count_of(b.graph().outputs);
      if (first_output[id] < 0) first_output[id] = position;
      b.output(text("probe{}", position), result);
    }
  };
  for (const ShapeCheck& check : graph.checks) b.require(check);
  for (const Port& input : graph.inputs) define(input.value, b.input(input.name, graph.type(input.value)));
  for (const Node& node : graph.nodes) {
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(copies[input]);
    b.set_layers(node.layers);
    const Values results = b.add_node(node.op, inputs);
    for (int i = 0; i < count_of(results); ++i) define(node.outputs[i], results[i]);
  }
  return {remove_dead_nodes(b.finish()), std::move(first_output)};
}

Value finite_peak(Builder& b, Value x) {
  const Value magnitudes = b.abs(b.cast(b.reshape(x, {element_count(x.shape())}), DType::kF32));
  const Value finite = b.select(b.less(magnitudes, std::numeric_limits<double>::infinity()), magnitudes, 0);
  return b.reduce(Combine::kMax, finite, {0}, KeepDims::kNo);
}

std::vector<double> measure_peaks(const Graph& graph, const Samples& samples) {
  const auto is_view = [](const Node* node) {
    return node != nullptr && (node->op.is<Reshape>() || node->op.is<Transpose>());
  };
  const ProbedGraph probed = with_probes(graph, [&](Builder& b, ValueId id, Value x) {
    return x.dtype() == DType::kF32 && !is_view(graph.producer(id)) ? Values{finite_peak(b, x)} : Values{};
  });
  std::vector<double> peaks(graph.values.size(), 0);
  if (probed.graph.outputs.empty()) return peaks;
  samples.for_each(probed.graph, "measuring ranges", [&](const Tensors& outputs) {
    for (ValueId id = 0; id < count_of(peaks); ++id) {
      if (const int at = probed.first_output[id]; at >= 0) peaks[id] = std::max(peaks[id], to_doubles(outputs[at])[0]);
    }
  });
  for (const Node& node : graph.nodes) {
    if (is_view(&node)) peaks[node.outputs[0]] = peaks[node.inputs[0]];
  }
  return peaks;
}

}  // namespace temper
