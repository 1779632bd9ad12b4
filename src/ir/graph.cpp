#include "ir/graph.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/ops/plugin_call.h"

namespace temper {
namespace {

Types port_types(const Graph& graph, const std::vector<Port>& ports) {
  Types types;
  types.reserve(ports.size());
  for (const Port& port : ports) types.push_back(graph.type(port.value));
  return types;
}

void add_symbols(const std::vector<Dim>& dims, SymbolNames& names) {
  for (const Dim& dim : dims) add_symbols(dim, names);
}

void add_bare_symbols(const Shape& shape, SymbolNames& names) {
  for (const Dim& dim : shape)
    if (const Atom* symbol = dim.as_symbol()) names.insert(symbol->name);
}

void add_symbols(const Graph& graph, SymbolNames& names);

void add_symbols(const Op& op, SymbolNames& names) {
  op.read_fields([&](std::string_view, FieldRef field) {
    if (auto* const* dim = std::get_if<Dim*>(&field)) add_symbols(**dim, names);
    if (auto* const* dims = std::get_if<Shape*>(&field)) add_symbols(**dims, names);
    if (auto* const* graph = std::get_if<GraphRef*>(&field); graph != nullptr && **graph) add_symbols(***graph, names);
  });
}

void add_symbols(const Graph& graph, SymbolNames& names) {
  for (const ValueInfo& value : graph.values) add_symbols(value.type.shape, names);
  for (const Node& node : graph.nodes) add_symbols(node.op, names);
  for (const ShapeCheck& check : graph.checks) add_symbols(check.must_be_zero, names);
}

/// For each symbol that is not an input's, the first node that binds it.
std::map<std::string, NodeId, std::less<>> defining_nodes(const Graph& graph) {
  SymbolNames given;
  for (const Port& input : graph.inputs) add_symbols(graph.type(input.value).shape, given);
  std::map<std::string, NodeId, std::less<>> definers;
  for (NodeId id = 0; id < count_of(graph.nodes); ++id)
    for (const std::string& name : bound_symbols(graph, graph.nodes[id]))
      if (!given.contains(name)) definers.emplace(name, id);
  return definers;
}

void verify_order(const Graph& graph) {
  std::vector<bool> is_defined(graph.values.size(), false);
  const auto define = [&](ValueId value, NodeId producer) {
    if (value < 0 || value >= count_of(graph.values) || is_defined[value] || graph.values[value].producer != producer)
      fail(Code::kInvalidModel, "value {} is not defined exactly once", value);
    is_defined[value] = true;
  };
  const auto use = [&](ValueId value) {
    if (value < 0 || value >= count_of(graph.values) || !is_defined[value])
      fail(Code::kInvalidModel, "value {} is used before it is defined", value);
  };
  for (const Port& input : graph.inputs) define(input.value, kNoNode);
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) use(input);
    for (const ValueId output : graph.nodes[id].outputs) define(output, id);
  }
  for (const Port& output : graph.outputs) use(output.value);
}

void verify_node(const Graph& graph, const Node& node) {
  Types inputs;
  for (const ValueId input : node.inputs) inputs.push_back(graph.type(input));
  Types recorded;
  for (const ValueId output : node.outputs) recorded.push_back(graph.type(output));
  std::vector<ShapeCheck> checks;
  Inference inference(std::move(inputs), checks);
  const Types inferred = node.op.infer(inference);
  if (inferred != recorded)
    fail(Code::kInvalidModel, "it gives {}, but is recorded as giving {}", join(inferred, ", "), join(recorded, ", "));
  node.op.read_fields([](std::string_view, FieldRef field) {
    if (auto* const* subgraph = std::get_if<GraphRef*>(&field); subgraph != nullptr && **subgraph) verify(***subgraph);
  });
}

}  // namespace

const Node* Graph::producer(ValueId value) const {
  const NodeId id = values[value].producer;
  return id == kNoNode ? nullptr : &nodes[id];
}

const Tensor* Graph::constant(ValueId value) const {
  const Node* node = producer(value);
  const Constant* op = node != nullptr ? node->op.as<Constant>() : nullptr;
  return op != nullptr ? &op->value : nullptr;
}

Types Graph::input_types() const { return port_types(*this, inputs); }
Types Graph::output_types() const { return port_types(*this, outputs); }

std::vector<int> use_counts(const Graph& graph) {
  std::vector<int> counts(graph.values.size(), 0);
  for (const Node& node : graph.nodes)
    for (const ValueId input : node.inputs) ++counts[input];
  for (const Port& output : graph.outputs) ++counts[output.value];
  return counts;
}

std::vector<std::vector<NodeId>> users(const Graph& graph) {
  std::vector<std::vector<NodeId>> result(graph.values.size());
  for (NodeId id = 0; id < count_of(graph.nodes); ++id)
    for (const ValueId input : graph.nodes[id].inputs) result[input].push_back(id);
  return result;
}

void add_symbols(const Dim& dim, SymbolNames& names) {
  if (dim.is_constant()) return;
  dim.for_each_symbol([&](const Atom& symbol) {
    if (!symbol.name.starts_with('@')) names.insert(symbol.name);
  });
}

SymbolNames mentioned_symbols(const Graph& graph, const Node& node) {
  SymbolNames names;
  add_symbols(node.op, names);
  for (const ValueId output : node.outputs) add_symbols(graph.type(output).shape, names);
  return names;
}

SymbolNames bound_symbols(const Graph& graph, const Node& node) {
  SymbolNames names;
  if (const auto* read = node.op.as<ReadDim>()) add_symbols(read->symbol, names);
  if (node.op.is<If>() || node.op.is<Loop>() || node.op.is<PluginCall>())
    for (const ValueId output : node.outputs) add_bare_symbols(graph.type(output).shape, names);
  return names;
}

Graph remove_dead_nodes(Graph graph) {
  const auto definers = defining_nodes(graph);
  std::vector<bool> is_live(graph.nodes.size(), false);
  const auto keep_producer = [&](ValueId value) {
    if (const NodeId id = graph.values[value].producer; id != kNoNode) is_live[id] = true;
  };
  for (const Port& output : graph.outputs) keep_producer(output.value);
  for (NodeId id = count_of(graph.nodes) - 1; id >= 0; --id) {
    if (!is_live[id]) continue;
    for (const ValueId input : graph.nodes[id].inputs) keep_producer(input);
    if (definers.empty()) continue;
    for (const std::string& name : mentioned_symbols(graph, graph.nodes[id]))
      if (const auto found = definers.find(name); found != definers.end()) is_live[found->second] = true;
  }

  const auto is_in_place = [&](const Port& input) { return input.value == &input - graph.inputs.data(); };
  if (std::find(is_live.begin(), is_live.end(), false) == is_live.end() &&
      std::all_of(graph.inputs.begin(), graph.inputs.end(), is_in_place))
    return graph;

  Graph result;
  std::vector<ValueId> renamed(graph.values.size());
  const auto define = [&](ValueId value, NodeId producer) {
    result.values.push_back({std::move(graph.values[value].type), producer});
    return renamed[value] = count_of(result.values) - 1;
  };
  for (const Port& input : graph.inputs) result.inputs.push_back({input.name, define(input.value, kNoNode)});
  for (NodeId id = 0; id < count_of(graph.nodes); ++id) {
    if (!is_live[id]) continue;
    Node& node = result.nodes.emplace_back(std::move(graph.nodes[id]));
    for (ValueId& input : node.inputs) input = renamed[input];
    for (ValueId& output : node.outputs) output = define(output, count_of(result.nodes) - 1);
  }
  for (const Port& output : graph.outputs) result.outputs.push_back({output.name, renamed[output.value]});

  for (const ShapeCheck& check : graph.checks) {
    SymbolNames names;
    add_symbols(check.must_be_zero, names);
    const auto is_lost = [&](const std::string& name) {
      const auto found = definers.find(name);
      return found != definers.end() && !is_live[found->second];
    };
    if (std::none_of(names.begin(), names.end(), is_lost)) result.checks.push_back(check);
  }
  return result;
}

void verify(const Graph& graph) {
  verify_order(graph);
  for (const Node& node : graph.nodes) {
    const auto place = [&] {
      return node.layers.empty() ? std::string(node.op.name())
                                 : text("{} of layer {}", node.op.name(), quote(node.layers[0]));
    };
    at_place(place, [&] { verify_node(graph, node); });
  }
}

}  // namespace temper
