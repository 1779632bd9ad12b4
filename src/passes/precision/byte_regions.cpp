// The tensors between quantised convolutions that can stay bytes, and the grids that let them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/grids.h"
#include "passes/patterns.h"
#include "passes/precision/quantization.h"

namespace temper {
namespace {

constexpr double kGridSteps = 255;
/// Sharing a grid may cost a tensor two of its eight bits. One that it would cost more is stored twice instead.
constexpr double kMostCoarsening = 4;

/// Calls `visit` with each planned convolution, and its entry in the plan.
void for_each_planned_conv(const Graph& graph, auto& plan, const auto& visit) {
  auto entry = plan.begin();
  for (const Node& node : graph.nodes) {
    if (!is_gemm(node.op)) continue;
    TEMPER_CHECK(entry != plan.end());
    if (auto& input = *entry++; input && node.op.is<Conv>()) visit(node, *input);
  }
}

/// What some grids cover together.
struct GridSpan {
  double low = 0;
  double high = 0;
  double finest_scale = 0;

  double scale() const { return (high - low) / kGridSteps; }
};

/// Disjoint sets of values, each of which is to have one grid.
class GridGroups {
 public:
  explicit GridGroups(const Graph& graph) : parents_(graph.values.size()), spans_(graph.values.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  void add(ValueId value, const InputQuantization& input) {
    const GridSpan span{-input.zero_point * input.scale, (kGridSteps - input.zero_point) * input.scale, input.scale};
    spans_[value] = spans_[value] ? joined(*spans_[value], span) : span;
  }

  void try_join(ValueId a, ValueId b) {
    a = root_of(a);
    b = root_of(b);
    if (spans_[a] && spans_[b]) {
      const GridSpan both = joined(*spans_[a], *spans_[b]);
      // A zero point of zero is worth keeping: padding is then free.
      if (both.scale() > kMostCoarsening * both.finest_scale || (spans_[a]->low == 0) != (spans_[b]->low == 0)) return;
      spans_[a] = both;
    } else if (spans_[b]) {
      spans_[a] = spans_[b];
    }
    parents_[b] = a;
  }

  const GridSpan& span_of(ValueId value) { return spans_[root_of(value)].value(); }

 private:
  static GridSpan joined(const GridSpan& a, const GridSpan& b) {
    return {std::min(a.low, b.low), std::max(a.high, b.high), std::min(a.finest_scale, b.finest_scale)};
  }

  ValueId root_of(ValueId value) {
    while (parents_[value] != value) value = parents_[value] = parents_[parents_[value]];
    return value;
  }

  std::vector<ValueId> parents_;
  std::vector<std::optional<GridSpan>> spans_;  // By root.
};

}  // namespace

std::vector<bool> find_byte_moves(const Graph& graph, const QuantizationPlan& plan) {
  std::vector<bool> is_planned(graph.nodes.size());
  std::vector<bool> is_conv_input(graph.values.size());
  for_each_planned_conv(graph, plan, [&](const Node& conv, const InputQuantization& /*input*/) {
    is_planned[id_of(graph, conv)] = true;
    is_conv_input[conv.inputs[0]] = true;
  });

  std::vector<bool> needs_floats(graph.values.size());
  for (const Port& output : graph.outputs) needs_floats[output.value] = true;
  std::vector<bool> is_byte_move(graph.nodes.size());
  for (NodeId id = count_of(graph.nodes) - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    is_byte_move[id] = commutes_with_quantize(node.op) && !needs_floats[node.outputs[0]];
    if (is_planned[id] || is_byte_move[id]) continue;
    for (const ValueId input : node.inputs)
      if (!is_conv_input[input] || is_gemm(node.op)) needs_floats[input] = true;
  }
  for (NodeId id = 0; id < count_of(graph.nodes); ++id)
    if (graph.nodes[id].op.is<Slice>() && needs_floats[graph.nodes[id].inputs[0]]) is_byte_move[id] = false;
  return is_byte_move;
}

void share_grids(const Graph& graph, const std::vector<bool>& is_byte_move, QuantizationPlan& plan) {
  GridGroups groups(graph);
  for_each_planned_conv(graph, plan, [&](const Node& conv, const auto& input) { groups.add(conv.inputs[0], input); });
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    if (!is_byte_move[id]) continue;
    for (const ValueId input : graph.nodes[id].inputs)
      if (graph.constant(input) == nullptr) groups.try_join(graph.nodes[id].outputs[0], input);
  }
  for_each_planned_conv(graph, plan, [&](const Node& conv, InputQuantization& input) {
    const GridSpan& span = groups.span_of(conv.inputs[0]);
    input.scale = span.scale();
    input.zero_point = static_cast<int>(std::lround(-span.low / input.scale));
  });
}

}  // namespace temper
