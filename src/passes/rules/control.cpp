#include <algorithm>
#include <memory>

#include "passes/rules/rules.h"

namespace temper {
namespace {

// if(true, then, else) -> then
std::optional<Values> inline_decided_if(Builder& b, const Match<If>& node) {
  const std::optional<double> condition = node.input(0).scalar();
  if (!condition) return std::nullopt;
  const Graph& branch = *condition != 0 ? *node.op.then_branch : *node.op.else_branch;
  // Where the types differ, the node defines symbols that later nodes need.
  if (branch.output_types() != node.results) return std::nullopt;
  const Values captures(node.inputs.begin() + 1, node.inputs.end());
  for (int i = 0; i < count_of(captures); ++i) {
    if (captures[i].type() != branch.type(branch.inputs[i].value)) return std::nullopt;
  }
  return b.inline_graph(branch, captures);
}

/// `graph`, whose last inputs are `captures`, with the constants among them as its own.
GraphRef embed_constants(const Graph& graph, const Values& captures) {
  Builder b(Folding::kOff);
  const int first_capture = count_of(graph.inputs) - count_of(captures);
  Values inputs;
  for (int i = 0; i < count_of(graph.inputs); ++i) {
    const Tensor* constant = i >= first_capture ? captures[i - first_capture].constant() : nullptr;
    const Port& port = graph.inputs[i];
    inputs.push_back(constant != nullptr ? b.constant(*constant) : b.input(port.name, graph.type(port.value)));
  }
  const Values outputs = b.inline_graph(graph, inputs);
  for (int i = 0; i < count_of(outputs); ++i) b.output(graph.outputs[i].name, outputs[i]);
  return std::make_shared<const Graph>(remove_dead_nodes(b.finish()));
}

// A subgraph gets its own node for each constant that it captures, so that it can fold and pack those weights. The
// elements are shared, not copied.
std::optional<Values> move_constants_into_subgraphs(Builder& b, const Site& site) {
  const auto* branches = site.op.as<If>();
  const auto* loop = site.op.as<Loop>();
  if (branches == nullptr && loop == nullptr) return std::nullopt;
  const auto first_capture = site.inputs.begin() + (loop != nullptr ? 2 + loop->state_count : 1);
  const Values captures(first_capture, site.inputs.end());
  Values inputs(site.inputs.begin(), first_capture);
  std::copy_if(captures.begin(), captures.end(), std::back_inserter(inputs),
               [](const Value& capture) { return capture.constant() == nullptr; });
  if (inputs.size() == site.inputs.size()) return std::nullopt;
  const Op op = site.op.with_fields([&](std::string_view /*name*/, FieldRef field) {
    if (auto* const* graph = std::get_if<GraphRef*>(&field)) **graph = embed_constants(***graph, captures);
  });
  return b.add_node(op, inputs);
}

}  // namespace

Rules control_rules() { return {TEMPER_RULE(inline_decided_if), TEMPER_RULE(move_constants_into_subgraphs)}; }

}  // namespace temper
