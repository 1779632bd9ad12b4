#include "passes/precision/calibration.h"

#include <algorithm>

#include "passes/patterns.h"
#include "support/hash.h"
#include "support/tensors.h"

namespace temper {
namespace {

std::string layer_of(const Node& node) { return node.layers.empty() ? std::string() : node.layers.front(); }

int64_t input_channels(const Graph& graph, const Node& gemm) { return graph.type(gemm.inputs[0]).shape.back().value(); }

/// Whether the GEMM takes the input of its layer with no arithmetic in between.
bool reads_layer_input(const Graph& graph, const Node& gemm) {
  const Node* node = graph.producer(gemm.inputs[0]);
  for (; node != nullptr && layer_of(*node) == layer_of(gemm); node = graph.producer(node->inputs[0]))
    if (!only_moves(node->op)) return false;
  return true;
}

std::vector<bool> values_never_negative(const Graph& graph) {
  std::vector<bool> known(graph.values.size());
  const auto is_known = [&](ValueId value) { return known[value]; };
  for (const Node& node : graph.nodes) {
    bool holds = is_map(node.op, ScalarOp::kSigmoid) || is_map(node.op, ScalarOp::kAbs) || node.op.is<Softmax>();
    if (const auto* constant = node.op.as<Constant>()) {
      holds = constant->value.element_count() == 1 && to_doubles(constant->value)[0] >= 0;
    } else if (is_map(node.op, ScalarOp::kMax)) {
      holds = std::any_of(node.inputs.begin(), node.inputs.end(), is_known);
    } else if (only_moves(node.op) || node.op.is<Pool>() || node.op.is<Reduce>() || is_map(node.op, ScalarOp::kMin) ||
               is_map(node.op, ScalarOp::kAdd) || is_map(node.op, ScalarOp::kMul)) {
      holds = std::all_of(node.inputs.begin(), node.inputs.end(), is_known);
    }
    if (holds) known[node.outputs[0]] = true;
  }
  return known;
}

/// TensorRT's ranges are symmetric. An input that cannot be negative uses all 256 levels, so its scale is twice as
/// fine.
InputQuantization saturating_at(double peak, bool may_be_negative, int64_t channels) {
  return {.means = std::vector<float>(channels, 0),
          .scale = peak / (may_be_negative ? 127 : 255),
          .zero_point = may_be_negative ? 128 : 0};
}

bool fits(const InputQuantization& input, const Graph& graph, const Node& gemm) {
  return std::ssize(input.means) == input_channels(graph, gemm) && (input.factors.empty() || gemm.op.is<MatMul>());
}

}  // namespace

std::map<std::string, double> peaks_by_layer(const Graph& graph, const std::map<std::string, double>& by_tensor,
                                             const std::map<std::string, std::string>& layer_inputs) {
  std::map<std::string, double> peaks;
  LayerSet indirect;
  for (const Node& node : graph.nodes) {
    if (!is_gemm(node.op)) continue;
    const auto input = layer_inputs.find(layer_of(node));
    if (input == layer_inputs.end() || !by_tensor.contains(input->second)) continue;
    peaks[input->first] = by_tensor.at(input->second);
    if (!reads_layer_input(graph, node)) indirect.insert(input->first);
  }
  std::erase_if(peaks, [&](const auto& entry) { return indirect.contains(entry.first); });
  return peaks;
}

std::uint64_t hash_weights(const Graph& graph) {
  std::uint64_t hash = 0;
  for (const Node& node : graph.nodes)
    if (const Tensor* weights = is_gemm(node.op) ? graph.constant(node.inputs[1]) : nullptr)
      hash = hash_bytes(weights->data(), weights->size_bytes(), hash);
  return hash;
}

InputRanges ranges_by_layer(const Graph& graph, const QuantizationPlan& plan, CalibrationMethod method) {
  InputRanges ranges{.method = method};
  auto entry = plan.begin();
  for (const Node& node : graph.nodes) {
    if (!is_gemm(node.op)) continue;
    if (suits_quantization(graph, node)) ranges.by_layer[layer_of(node)].push_back(*entry);
    ++entry;
  }
  return ranges;
}

QuantizationPlan plan_from_calibration(const Graph& graph, const Calibration& calibration) {
  const std::vector<bool> is_never_negative = values_never_negative(graph);
  std::map<std::string, std::size_t> gemms_seen;
  QuantizationPlan plan;
  for (const Node& node : graph.nodes) {
    if (!is_gemm(node.op)) continue;
    std::optional<InputQuantization>& input = plan.emplace_back();
    if (!suits_quantization(graph, node)) continue;
    const std::string layer = layer_of(node);
    if (calibration.ranges && calibration.ranges->by_layer.contains(layer)) {
      const QuantizationPlan& known = calibration.ranges->by_layer.at(layer);
      const std::size_t place = gemms_seen[layer]++;
      if (place < known.size() && known[place] && fits(*known[place], graph, node)) input = known[place];
      continue;
    }
    // Padding that was folded into a convolution comes before it among the layers.
    for (const std::string& name : node.layers)
      if (const auto peak = calibration.peaks.find(name); !input && peak != calibration.peaks.end())
        input = saturating_at(peak->second, !is_never_negative[node.inputs[0]], input_channels(graph, node));
  }
  return plan;
}

LayerSet marked_layers(const Graph& graph, const std::vector<bool>& is_marked) {
  LayerSet layers;
  for (NodeId id = 0; id < count_of(is_marked); ++id)
    if (const Node& node = graph.nodes[id]; is_marked[id] && does_work(node.op) && !node.layers.empty())
      layers.insert(node.layers.front());
  return layers;
}

std::vector<bool> nodes_of_layers(const Graph& graph, const LayerSet& layers) {
  std::vector<bool> is_marked;
  for (const Node& node : graph.nodes) {
    const NodeId before = node.inputs.empty() ? kNoNode : graph.values[node.inputs[0]].producer;
    is_marked.push_back(does_work(node.op) ? !node.layers.empty() && layers.contains(node.layers.front())
                                           : before != kNoNode && is_marked[before]);
  }
  return is_marked;
}

}  // namespace temper
