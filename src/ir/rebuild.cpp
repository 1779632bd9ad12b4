#include "ir/rebuild.h"

#include <utility>

namespace temper {
namespace {

using Replacement = std::function<std::optional<Dim>(const Atom&)>;
using ExpandTest = std::function<bool(const Op&, const Types&)>;

/// `rebuild`, for a graph whose inputs and checks are given apart from its nodes.
Graph rebuild_from(const Graph& graph, const Types& input_types, const std::vector<ShapeCheck>& checks,
                   const NodeRewrite& rewrite, Folding folding) {
  Builder b(folding);
  Values renamed(graph.values.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i)
    renamed[graph.inputs[i].value] = b.input(graph.inputs[i].name, input_types[i]);
  Graph only_checks;
  only_checks.checks = checks;
  b.inline_graph(only_checks, {});

  for (const Node& node : graph.nodes) {
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(renamed[input]);
    b.set_layers(node.layers);
    const auto place = [&] { return node.layers.empty() ? std::string() : "node " + quote(node.layers[0]); };
    const Values results = at_place(place, [&] {
      std::optional<Values> rewritten = rewrite(b, node, inputs);
      return rewritten ? std::move(*rewritten) : b.add_node(node.op, inputs);
    });
    TEMPER_CHECK(results.size() == node.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) renamed[node.outputs[i]] = results[i];
  }
  for (const Port& output : graph.outputs) b.output(output.name, renamed[output.value]);
  return remove_dead_nodes(b.finish());
}

Types types_of(const Values& values) {
  Types types;
  for (const Value value : values) types.push_back(value.type());
  return types;
}

void substitute_all(std::vector<Dim>& dims, const Replacement& replacement) {
  for (Dim& dim : dims) dim = dim.substitute(replacement);
}

Op substitute_fields(const Op& op, const Replacement& replacement) {
  return op.with_fields([&](std::string_view, FieldRef field) {
    if (auto** dim = std::get_if<Dim*>(&field)) **dim = (*dim)->substitute(replacement);
    if (auto** dims = std::get_if<Shape*>(&field)) substitute_all(**dims, replacement);
    if (auto** types = std::get_if<Types*>(&field))
      for (TensorType& type : **types) substitute_all(type.shape, replacement);
    if (auto** graph = std::get_if<GraphRef*>(&field))
      **graph = std::make_shared<const Graph>(substitute_symbols(***graph, replacement));
  });
}

bool has_subgraphs(const Op& op) {
  bool found = false;
  op.read_fields([&](std::string_view, FieldRef field) { found |= std::holds_alternative<GraphRef*>(field); });
  return found;
}

}  // namespace

Graph rebuild(const Graph& graph, const NodeRewrite& rewrite, Folding folding) {
  return rebuild_from(graph, graph.input_types(), graph.checks, rewrite, folding);
}

Op with_subgraphs(const Op& op, const std::function<Graph(const Graph&)>& transform) {
  if (!has_subgraphs(op)) return op;
  return op.with_fields([&](std::string_view, FieldRef field) {
    if (auto** graph = std::get_if<GraphRef*>(&field)) **graph = std::make_shared<const Graph>(transform(***graph));
  });
}

Graph transform_subgraphs(Graph graph, const std::function<Graph(const Graph&)>& transform) {
  for (Node& node : graph.nodes) node.op = with_subgraphs(node.op, transform);
  return graph;
}

Graph expand_composites(const Graph& graph, const ExpandTest& should_expand) {
  bool has_expanded = false;
  const NodeRewrite expand = [&](Builder& b, const Node& node, const Values& inputs) -> std::optional<Values> {
    if (!node.op.is_composite() || !should_expand(node.op, types_of(inputs))) return std::nullopt;
    has_expanded = true;
    std::vector<ShapeCheck> already_checked;
    Inference inference(types_of(inputs), already_checked);
    // Two sizes that are equal only by a run-time check may be swapped by the expansion, so the result is reshaped to
    // the original type.
    return Values{b.reshape(node.op.expand(b, inputs), node.op.infer(inference)[0].shape)};
  };
  Graph result = rebuild(graph, expand);
  while (std::exchange(has_expanded, false)) result = rebuild(result, expand);
  return result;
}

Graph substitute_symbols(const Graph& graph, const Replacement& replacement) {
  Types input_types = graph.input_types();
  for (TensorType& type : input_types) substitute_all(type.shape, replacement);
  std::vector<ShapeCheck> checks = graph.checks;
  for (ShapeCheck& check : checks) {
    check.must_be_zero = check.must_be_zero.substitute(replacement);
    substitute_all(check.shown, replacement);
  }
  const auto substitute = [&](Builder& b, const Node& node, const Values& inputs) {
    return b.add_node(substitute_fields(node.op, replacement), inputs);
  };
  return rebuild_from(graph, input_types, checks, substitute, Folding::kOn);
}

}  // namespace temper
