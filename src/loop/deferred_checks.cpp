#include "loop/deferred_checks.h"

#include <array>
#include <map>
#include <set>
#include <utility>

#include "loop/views.h"

namespace temper::loop {
namespace {

bool applies_map(const Node* node, ScalarOp op) {
  return node != nullptr && node->op.is<Map>() && node->op.as<Map>()->op == op;
}

/// For each value, whether it is infinite only after an overflow, whatever the inputs are.
std::vector<bool> find_finite_values(const Graph& graph, const std::vector<ValueRange>& ranges) {
  std::vector<bool> is_finite(graph.values.size());
  for (const Node& node : graph.nodes) {
    const auto all_are_finite = [&](auto&& values) {
      return std::ranges::all_of(values, [&](ValueId value) { return static_cast<bool>(is_finite[value]); });
    };
    using enum ScalarOp;
    bool follows = false;
    if (node.op.is<MatMul>()) {
      const bool has_weights = graph.constant(node.inputs[1]) != nullptr;
      follows = all_are_finite(std::span(node.inputs).first(has_weights ? 1 : 2));
    } else if (node.op.is<Attention>()) {
      follows = is_finite[node.inputs[2]];
    } else if (is_movement(node) || std::ranges::any_of(std::array{kAdd, kSub, kMul, kMax, kMin, kGelu, kGeluTanh},
                                                        [&](ScalarOp op) { return applies_map(&node, op); })) {
      follows = all_are_finite(node.inputs);
    }
    for (const ValueId output : node.outputs) is_finite[output] = follows || std::isfinite(ranges[output].magnitude());
  }
  return is_finite;
}

/// By each f16 value whose rows are summed in f32, plain or squared: the cast that they are summed from.
std::map<ValueId, ValueId> find_norm_inputs(const Graph& graph) {
  std::map<ValueId, ValueId> casts;
  for (const Node& node : graph.nodes) {
    const auto* reduce = node.op.as<Reduce>();
    if (reduce == nullptr || reduce->combine != Combine::kSum) continue;
    const TensorType& type = graph.type(node.inputs[0]);
    if (type.dtype != DType::kF32 || reduce->axes != Axes{count_of(type.shape) - 1}) continue;
    const Node* source = graph.producer(node.inputs[0]);
    if (applies_map(source, ScalarOp::kMul) && source->inputs[0] == source->inputs[1])
      source = graph.producer(source->inputs[0]);
    if (applies_map(source, ScalarOp::kCast) && graph.type(source->inputs[0]).dtype == DType::kF16)
      casts.emplace(source->inputs[0], source->outputs[0]);
  }
  return casts;
}

}  // namespace

void defer_checks_to_norms(const Graph& graph, const std::vector<ValueRange>& ranges, std::vector<Sides>& harm) {
  const std::map<ValueId, ValueId> norm_inputs = find_norm_inputs(graph);
  const std::vector<bool> is_finite = find_finite_values(graph, ranges);
  // A sum that only its norm reads may never be rounded, and then cannot overflow.
  std::set<ValueId> added_to;
  for (const Node& node : graph.nodes)
    if (applies_map(&node, ScalarOp::kAdd)) added_to.insert(node.inputs.begin(), node.inputs.end());

  for (const auto& [value, widened] : norm_inputs) {
    const Node* sum = graph.producer(value);
    if (!applies_map(sum, ScalarOp::kAdd) || !added_to.contains(value)) continue;
    // An infinity in the stream has made its row NaN in the block's own norm, so the sum is NaN and not infinite.
    const auto is_block_on_stream = [&](int block) {
      const ValueId stream = sum->inputs[1 - block];
      return is_finite[sum->inputs[block]] && (is_finite[stream] || norm_inputs.contains(stream));
    };
    if (is_block_on_stream(0) || is_block_on_stream(1)) harm[widened] = std::exchange(harm[value], {});
  }
}

}  // namespace temper::loop
