#include "passes/quantize_early.h"

#include <algorithm>
#include <functional>

#include "ir/rebuild.h"
#include "passes/grids.h"
#include "passes/patterns.h"

namespace temper {
namespace {

constexpr std::string_view kQuantizeEarlyPass = "quantize_early";
/// An operator is repeated for each grid. On two, it moves as many bytes as it would in f16.
constexpr std::size_t kMostGrids = 2;

/// The forms in which the users of a value want it.
struct WantedForms {
  bool as_floats = false;
  std::vector<Grid> grids;

  void add(const Grid& grid) {
    if (std::ranges::find(grids, grid) == grids.end()) grids.push_back(grid);
  }
  bool is_only_bytes() const { return !as_floats && !grids.empty() && grids.size() <= kMostGrids; }
};

std::optional<Grid> quantized_grid(const Graph& graph, const Node& node) {
  return node.op.is<Quantize>() ? grid_of(graph, node) : std::nullopt;
}

std::vector<WantedForms> find_wanted_forms(const Graph& graph) {
  std::vector<WantedForms> wanted(graph.values.size());
  for (const Port& output : graph.outputs) wanted[output.value].as_floats = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (const std::optional<Grid> grid = quantized_grid(graph, *node)) {
      wanted[node->inputs[0]].add(*grid);
    } else if (commutes_with_quantize(node->op) && wanted[node->outputs[0]].is_only_bytes()) {
      for (const ValueId input : node->inputs)
        for (const Grid& each : wanted[node->outputs[0]].grids) wanted[input].add(each);
    } else {
      for (const ValueId input : node->inputs) wanted[input].as_floats = true;
    }
  }
  return wanted;
}

class EarlyQuantizer {
 public:
  EarlyQuantizer(const Graph& graph, RewriteGate& gate)
      : graph_(graph),
        wanted_(find_wanted_forms(graph)),
        is_on_bytes_(graph.nodes.size()),
        bytes_(graph.values.size()) {
    for (NodeId id = 0; id < count_of(graph.nodes) && gate.allows(kQuantizeEarlyPass); ++id) {
      is_on_bytes_[id] = can_work_on_bytes(graph.nodes[id]);
      if (is_on_bytes_[id]) gate.record(kQuantizeEarlyPass, graph.nodes[id].layers);
    }
  }

  bool has_work() const { return std::ranges::count(is_on_bytes_, true) > 0; }

  /// The float form of each node is kept too, and is dead wherever the bytes replace it.
  std::optional<Values> place(Builder& b, const Node& node, const Values& inputs) {
    if (const std::optional<Grid> grid = quantized_grid(graph_, node))
      return Values{on_grid(b, node.inputs[0], inputs[0], *grid)};
    if (!commutes_with_quantize(node.op) || !is_on_bytes_[id_of(graph_, node)]) return std::nullopt;
    for (const Grid& grid : wanted_[node.outputs[0]].grids) {
      Values operands;
      for (int i = 0; i < count_of(inputs); ++i) operands.push_back(on_grid(b, node.inputs[i], inputs[i], grid));
      bytes_[node.outputs[0]].emplace_back(grid, b.add(node.op, operands));
    }
    return std::nullopt;
  }

 private:
  /// A slice may be a small part of its input, which is not to be quantised for that alone.
  bool can_work_on_bytes(const Node& node) const {
    return commutes_with_quantize(node.op) && wanted_[node.outputs[0]].is_only_bytes() &&
           (!node.op.is<Slice>() || wanted_[node.inputs[0]].is_only_bytes());
  }

  Value on_grid(Builder& b, ValueId id, Value floats, const Grid& grid) {
    for (const auto& [known, bytes] : bytes_[id])
      if (known == grid) return bytes;
    return bytes_[id].emplace_back(grid, apply_on_grid(b, Quantize{}, floats, grid)).second;
  }

  const Graph& graph_;
  std::vector<WantedForms> wanted_;
  std::vector<bool> is_on_bytes_;                           // By node.
  std::vector<std::vector<std::pair<Grid, Value>>> bytes_;  // By value of the old graph.
};

}  // namespace

Graph quantize_early(Graph graph, RewriteGate& gate) {
  EarlyQuantizer quantizer(graph, gate);
  if (!quantizer.has_work()) return graph;
  return rebuild(graph, std::bind_front(&EarlyQuantizer::place, &quantizer), Folding::kOff);
}

}  // namespace temper
