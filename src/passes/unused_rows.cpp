#include "passes/unused_rows.h"

#include <algorithm>

#include "ir/rebuild.h"
#include "passes/patterns.h"

namespace temper {
namespace {

constexpr std::string_view kUnusedRowsPass = "skip_unused_rows";

/// A range along an axis other than the last.
struct Rows {
  int axis = 0;
  Dim start;
  Dim count;

  bool operator==(const Rows&) const = default;
};

/// The first axis that the slice shortens. Data-dependent bounds may be defined too late to move, so they do not count.
std::optional<Rows> rows_taken(const Slice& slice, const Shape& input, const SymbolNames& known) {
  for (int axis = 0; axis + 1 < count_of(input); ++axis) {
    if (slice.steps[axis] != 1 || slice.shape[axis] == input[axis] || input[axis] == 1) continue;
    SymbolNames names;
    add_symbols(slice.starts[axis], names);
    add_symbols(slice.shape[axis], names);
    if (std::includes(known.begin(), known.end(), names.begin(), names.end())) {
      return Rows{axis, slice.starts[axis], slice.shape[axis]};
    }
  }
  return std::nullopt;
}

/// Whether the same rows of the first input, and of any other that `follows_rows`, give those rows of the result.
bool works_row_by_row(const Graph& graph, const Node& node, int axis) {
  const Op& op = node.op;
  const auto spares_axis = [&](const Axes& axes) { return std::count(axes.begin(), axes.end(), axis) == 0; };
  if (const auto* norm = op.as<LayerNorm>()) return spares_axis(norm->axes);
  if (const auto* norm = op.as<RmsNorm>()) return spares_axis(norm->axes);
  if (const auto* reduce = op.as<Reduce>()) return spares_axis(reduce->axes);
  if (const auto* softmax = op.as<Softmax>()) return softmax->axis != axis;
  if (const auto* attention = op.as<Attention>()) {
    const auto is_shared = [&](ValueId mask) { return graph.type(mask).rank() == 0 || graph.type(mask).dim(2) == 1; };
    return axis == 1 && !attention->causal && std::all_of(node.inputs.begin() + 3, node.inputs.end(), is_shared);
  }
  if (const auto* reshape = op.as<Reshape>()) {
    const Shape& input = graph.type(node.inputs[0]).shape;
    return axis + 1 < count_of(input) && std::equal(input.begin(), input.begin() + axis + 1, reshape->shape.begin());
  }
  return is_elementwise(op) || (op.is<MatMul>() && graph.type(node.inputs[1]).rank() == 2);
}

bool follows_rows(const Graph& graph, const Node& node, int input, int axis) {
  const TensorType& type = graph.type(node.inputs[input]);
  return is_elementwise(node.op) ? type.rank() > 0 && type.dim(axis) != 1 : input == 0;
}

/// For each value that is only computed in part, that part.
std::vector<std::optional<Rows>> find_needed_rows(const Graph& graph) {
  SymbolNames known;
  for (const TensorType& type : graph.input_types()) {
    for (const Dim& dim : type.shape) add_symbols(dim, known);
  }
  std::vector<std::optional<Rows>> needed(graph.values.size());
  std::vector<bool> is_asked_for(graph.values.size(), false);
  const auto ask = [&](ValueId value, const std::optional<Rows>& rows) {
    needed[value] = !is_asked_for[value] || needed[value] == rows ? rows : std::nullopt;
    is_asked_for[value] = true;
  };
  for (const Port& output : graph.outputs) ask(output.value, std::nullopt);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const ValueId output : node->outputs) {
      if (needed[output] && !works_row_by_row(graph, *node, needed[output]->axis)) needed[output].reset();
    }
    const auto* slice = node->op.as<Slice>();
    const std::optional<Rows> rows =
        slice != nullptr ? rows_taken(*slice, graph.type(node->inputs[0]).shape, known) : needed[node->outputs.at(0)];
    for (int i = 0; i < count_of(node->inputs); ++i) {
      ask(node->inputs[i], rows && follows_rows(graph, *node, i, rows->axis) ? rows : std::nullopt);
    }
  }
  for (const Port& input : graph.inputs) needed[input.value].reset();
  return needed;
}

}  // namespace

Graph skip_unused_rows(Graph graph, RewriteGate& gate) {
  const std::vector<std::optional<Rows>> needed = find_needed_rows(graph);
  // Fusion already skips unused rows of maps, so the pass is only worthwhile if it shrinks a GEMM.
  const auto saves_a_gemm = [&](const Node& node) { return node.op.is<MatMul>() && needed[node.outputs[0]]; };
  if (!gate.allows(kUnusedRowsPass) || std::none_of(graph.nodes.begin(), graph.nodes.end(), saves_a_gemm)) return graph;
  gate.record(kUnusedRowsPass);

  const auto shorten = [&](Builder& b, const Node& node, Values inputs) -> std::optional<Values> {
    if (const auto* slice = node.op.as<Slice>(); slice != nullptr && needed[node.inputs[0]]) {
      Slice rest = *slice;
      rest.starts[needed[node.inputs[0]]->axis] = 0;
      return b.add_node(rest, inputs);
    }
    const std::optional<Rows>& rows = needed[node.outputs.at(0)];
    if (!rows) return std::nullopt;
    for (int i = 0; i < count_of(inputs); ++i) {
      if (follows_rows(graph, node, i, rows->axis) && !needed[node.inputs[i]]) {
        inputs[i] = b.slice(inputs[i], rows->axis, rows->start, rows->count);
      }
    }
    if (!node.op.is<Reshape>()) return b.add_node(node.op, inputs);
    Shape shape = node.op.as<Reshape>()->shape;
    shape[rows->axis] = rows->count;
    return Values{b.reshape(inputs[0], shape)};
  };
  return rebuild(graph, shorten, Folding::kOff);
}

}  // namespace temper
