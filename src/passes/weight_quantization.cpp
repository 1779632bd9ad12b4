#include "passes/weight_quantization.h"

#include <algorithm>
#include <array>
#include <map>

#include "ir/rebuild.h"
#include "passes/patterns.h"
#include "passes/weight_rounding.h"

namespace temper {
namespace {

constexpr std::string_view kWeightQuantizationPass = "quantize_weights";

bool has_quantized_activations(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return (node.op.is<Quantize>() || node.op.is<Dequantize>()) && graph.constant(node.inputs[0]) == nullptr;
  });
}

/// Which input of the node is a matrix of weights with K along its rows, if any is.
std::optional<int> weights_operand(const Graph& graph, const Node& node) {
  const auto* gather = node.op.as<Gather>();
  if (gather == nullptr ? !node.op.is<MatMul>() : gather->from != Axes{kIndexed, count_of(gather->shape) - 1})
    return std::nullopt;
  const int operand = gather != nullptr ? 0 : 1;
  const TensorType& type = graph.type(node.inputs[operand]);
  return type.rank() == 2 && is_weight_float(type.dtype) ? std::optional(operand) : std::nullopt;
}

/// The values that go, as they are, into a product with another activation, as the rows of a rotary table do.
std::vector<bool> find_factors(const Graph& graph) {
  std::vector<bool> is_factor(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool multiplies = is_map(node->op, ScalarOp::kMul) && node->inputs[0] != node->inputs[1] &&
                            graph.constant(node->inputs[1]) == nullptr;
    const bool passes_on = (only_moves(node->op) || is_map(node->op, ScalarOp::kCast)) && is_factor[node->outputs[0]];
    for (const ValueId input : node->inputs) is_factor[input] = is_factor[input] || multiplies || passes_on;
  }
  return is_factor;
}

/// `[transpose of] dequantize(constants)`, with a scale and a zero point for each row, or one for all.
std::optional<PackedMatrix> pack_dequantized_rows(Value weights) {
  const bool is_transposed = weights.produced_by<Transpose>() != nullptr;
  const Value source = is_transposed ? weights.operand(0) : weights;
  if (source.produced_by<Dequantize>() == nullptr) return std::nullopt;
  std::vector<Tensor> operands;
  for (const Value operand : operands_of(source)) {
    const std::optional<Tensor> tensor = constant_value(operand);
    if (!tensor) return std::nullopt;
    operands.push_back(is_transposed && tensor->rank() == 2 ? tensor->permuted(std::array{1, 0}).dense() : *tensor);
  }
  return pack_matrix(operands[0], operands[1], operands[2], operands[0].shape()[1]);
}

bool has_weights_that(const Graph& graph, bool (*holds)(const WeightFormat&)) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto* weights = node.op.as<DequantizeWeights>();
    bool found = weights != nullptr && holds(weights->format);
    node.op.read_fields([&](std::string_view /*name*/, FieldRef field) {
      if (auto* const* subgraph = std::get_if<GraphRef*>(&field)) found = found || has_weights_that(***subgraph, holds);
    });
    return found;
  });
}

class WeightQuantizer {
 public:
  WeightQuantizer(const Graph& graph, const WeightPolicy& policy, const std::vector<LayerType>& layer_types,
                  RewriteGate& gate)
      : graph_(graph),
        policy_(policy),
        layer_types_(layer_types),
        gate_(gate),
        packs_rows_(!has_quantized_activations(graph)),
        is_factor_(find_factors(graph)) {
    for (const Node& node : graph.nodes)
      if (node.op.is<Gather>() && is_to_be_rounded(node)) most_table_rows_ = std::max(most_table_rows_, rows_of(node));
  }

  std::optional<Values> operator()(Builder& b, const Node& node, Values inputs) {
    if (!gate_.allows(kWeightQuantizationPass)) return std::nullopt;
    if (const auto* given = node.op.as<DequantizeWeights>(); given != nullptr && policy_.may_quantize_activations) {
      DequantizeWeights allowing = *given;
      allowing.format.may_quantize_activations = true;
      return b.add_node(allowing, inputs);
    }
    const std::optional<int> operand = weights_operand(graph_, node);
    const Value weights = operand ? quantized(b, node, inputs[*operand]) : Value();
    if (!weights) return std::nullopt;
    gate_.record(kWeightQuantizationPass, node.layers);
    inputs[*operand] = weights;
    return b.add_node(node.op, inputs);
  }

 private:
  int64_t rows_of(const Node& gather) const { return graph_.constant(gather.inputs[0])->shape()[0]; }

  bool is_to_be_rounded(const Node& node) const {
    constexpr int64_t kShortestRow = 32;  // A shorter one would be padded to this.
    const std::optional<int> operand = weights_operand(graph_, node);
    const Tensor* weights = operand && policy_.code_type ? graph_.constant(node.inputs[*operand]) : nullptr;
    return weights != nullptr && weights->shape()[0] > 0 && weights->shape()[1] >= kShortestRow &&
           !type_by_name(node, layer_types_) && !(node.op.is<Gather>() && is_factor_[node.outputs[0]]);
  }

  /// Null if they stay as they are.
  Value quantized(Builder& b, const Node& node, Value weights) {
    std::optional<DType> code_type = is_to_be_rounded(node) ? policy_.code_type : std::nullopt;
    if (code_type == DType::kU4 && node.op.is<Gather>() && rows_of(node) < most_table_rows_) code_type = DType::kU8;
    const auto [entry, is_new] = made_.try_emplace({weights.id(), code_type});
    if (!is_new) return entry->second;
    std::optional<PackedMatrix> matrix;
    if (code_type) {
      matrix = round_weights(*weights.constant(), *code_type);
    } else if (packs_rows_) {
      matrix = pack_dequantized_rows(weights);
    }
    if (!matrix) return {};
    matrix->format.may_quantize_activations = policy_.may_quantize_activations;
    return entry->second = matrix->add_to(b, weights.dtype());
  }

  const Graph& graph_;
  const WeightPolicy& policy_;
  const std::vector<LayerType>& layer_types_;
  RewriteGate& gate_;
  bool packs_rows_;
  std::vector<bool> is_factor_;
  int64_t most_table_rows_ = 0;
  std::map<std::pair<ValueId, std::optional<DType>>, Value> made_;
};

}  // namespace

Graph quantize_weights(Graph graph, const WeightPolicy& policy, const std::vector<LayerType>& layer_types,
                       RewriteGate& gate) {
  const auto dequantizes = [](const Node& node) { return node.op.is<Dequantize>(); };
  if (!policy.code_type && !policy.may_quantize_activations && std::ranges::none_of(graph.nodes, dequantizes))
    return graph;
  return rebuild(graph, WeightQuantizer(graph, policy, layer_types, gate), Folding::kOff);
}

bool has_quantized_weights(const Graph& graph) {
  return has_weights_that(graph, [](const WeightFormat& /*format*/) { return true; });
}

bool may_quantize_activations(const Graph& graph) {
  return has_weights_that(graph, [](const WeightFormat& format) { return format.may_quantize_activations; });
}

Graph with_float_activations(Graph graph) {
  for (Node& node : graph.nodes) {
    if (!node.op.is<DequantizeWeights>()) continue;
    DequantizeWeights strict = *node.op.as<DequantizeWeights>();
    strict.format.may_quantize_activations = false;
    node.op = strict;
  }
  return transform_subgraphs(std::move(graph), with_float_activations);
}

}  // namespace temper
