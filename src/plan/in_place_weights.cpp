#include "plan/in_place_weights.h"

#include <algorithm>

#include "ir/ops.h"
#include "loop/step_body.h"
#include "passes/patterns.h"

namespace temper {
namespace {

bool is_worth_sharing(const Tensor& weights) {
  constexpr int64_t kLeastBytes = 4 << 20;
  return bit_width(weights.dtype()) == 16 && weights.size_bytes() >= kLeastBytes;
}

/// The step's input that is weights which a tactic might pack, if there is one that is worth sharing.
std::optional<int> packable_weights(const Graph& graph, const Node& node, const Device& device,
                                    const TacticContext& context) {
  const auto is_large = [&](ValueId input) {
    return graph.constant(input) != nullptr && is_worth_sharing(*graph.constant(input));
  };
  if (!node.op.is<Step>() || std::ranges::none_of(node.inputs, is_large)) return std::nullopt;
  const Problem problem = describe_step(graph, node);
  const auto* matmul = problem.as<MatMulProblem>();
  if (matmul == nullptr || !is_large(node.inputs[matmul->w.input])) return std::nullopt;
  const bool is_streamed = std::ranges::any_of(device.tactics(), [&](const Tactic* tactic) {
    return tactic->name() == "gemv" && !tactic->propose(problem, context).candidates.empty();
  });
  return is_streamed ? std::nullopt : std::optional(matmul->w.input);
}

}  // namespace

bool has_large_weights(const Problem& problem) {
  return std::ranges::any_of(problem.constants, [](const auto& each) { return each && is_worth_sharing(*each); });
}

Graph with_weights_in_place(const Graph& fused, const Device& device, const TacticContext& context) {
  Graph result;
  result.checks = fused.checks;
  std::vector<ValueId> moved(fused.values.size());
  for (const Port& input : fused.inputs)
    moved[input.value] = loop::append_input(result, input.name, fused.type(input.value));
  for (const Node& node : fused.nodes) {
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(moved[input]);
    if (const std::optional<int> weights = packable_weights(fused, node, device, context)) {
      const TensorType& type = fused.type(node.inputs[*weights]);
      inputs[*weights] = loop::append_node(result, Reshape{type.shape}, {inputs[*weights]}, {type}).outputs[0];
    }
    const Node& copy = loop::append_node(result, node.op, std::move(inputs), result_types(fused, node), node.layers);
    for (int i = 0; i < count_of(copy.outputs); ++i) moved[node.outputs[i]] = copy.outputs[i];
  }
  for (const Port& output : fused.outputs) result.outputs.push_back({output.name, moved[output.value]});
  return result;
}

}  // namespace temper
