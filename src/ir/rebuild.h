// Making a new graph from an old one, node by node. Every pass is built on this.
#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"

namespace temper {

/// Gets a node of the old graph and its inputs in the new one. Returns the node's results, or nothing to have it
/// copied. The builder's layers are already the node's.
using NodeRewrite = std::function<std::optional<Values>(Builder& b, const Node& node, const Values& inputs)>;

/// Keeps the inputs, the outputs and the checks, and drops dead nodes. Subgraphs are not entered.
Graph rebuild(const Graph& graph, const NodeRewrite& rewrite, Folding folding = Folding::kOn);

/// `op` with `transform` applied to each of its subgraphs.
Op with_subgraphs(const Op& op, const std::function<Graph(const Graph&)>& transform);
/// Applies `transform` to the subgraphs of the graph's nodes. It must keep their interfaces.
Graph transform_subgraphs(Graph graph, const std::function<Graph(const Graph&)>& transform);

/// Expands, again and again, each composite for which `should_expand` is true. Subgraphs are not entered.
Graph expand_composites(const Graph& graph, const std::function<bool(const Op&, const Types&)>& should_expand);

/// Replaces symbols everywhere, subgraphs included, and infers the types again. Fixes or bounds dynamic sizes.
Graph substitute_symbols(const Graph& graph, const std::function<std::optional<Dim>(const Atom&)>& replacement);

}  // namespace temper
