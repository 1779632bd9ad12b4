#include "passes/shared_buffers.h"

#include <algorithm>

#include "ir/checks.h"
#include "ir/rebuild.h"
#include "passes/patterns.h"
#include "passes/state_sizes.h"
#include "support/tensors.h"

namespace temper {
namespace {

/// What `extend_cache` in `import/onnx/operators/fused_attention.cpp` was given.
struct ExtendedCache {
  ValueId past;
  ValueId rows;  ///< [batch, length, heads, size]
  ValueId kept;
  const Port* output;
};

const Node* map_producer(const Graph& graph, ValueId value, ScalarOp op) {
  const Node* node = graph.producer(value);
  return node != nullptr && is_map(node->op, op) ? node : nullptr;
}

const Node* gather_producer(const Graph& graph, ValueId value, const Axes& from) {
  const Node* node = graph.producer(value);
  return node != nullptr && node->op.is<Gather>() && node->op.as<Gather>()->from == from ? node : nullptr;
}

// select(slot < kept, past[slot], select(slot - kept < length, rows[slot - kept], 0))
// No other operator is imported with the second gather, which transposes as it reads.
std::optional<ExtendedCache> match_extension(const Graph& graph, const Port& output, ValueId past) {
  const Node* outer = map_producer(graph, output.value, ScalarOp::kSelect);
  if (outer == nullptr) return std::nullopt;
  const Node* is_old = map_producer(graph, outer->inputs[0], ScalarOp::kLess);
  const Node* old = gather_producer(graph, outer->inputs[1], {0, 1, kIndexed, 3});
  const Node* inner = map_producer(graph, outer->inputs[2], ScalarOp::kSelect);
  if (is_old == nullptr || old == nullptr || inner == nullptr) return std::nullopt;
  const Node* fresh = gather_producer(graph, inner->inputs[1], {0, kIndexed, 1, 3});
  const Node* offset = fresh != nullptr ? map_producer(graph, fresh->inputs[1], ScalarOp::kSub) : nullptr;
  if (offset == nullptr || offset->inputs != is_old->inputs || old->inputs != std::vector{past, is_old->inputs[0]})
    return std::nullopt;
  return ExtendedCache{past, fresh->inputs[0], is_old->inputs[1], &output};
}

/// By the value of the present.
std::map<ValueId, ExtendedCache> find_extensions(const Graph& graph, const StateNames& names) {
  std::map<ValueId, ExtendedCache> found;
  for (const Port& output : graph.outputs) {
    if (!names.contains(output.name)) continue;
    const ValueId past = std::ranges::find(graph.inputs, names.at(output.name), &Port::name)->value;
    if (const auto cache = match_extension(graph, output, past)) found.emplace(output.value, *cache);
  }
  return found;
}

/// Each layer reads the length from the same tensor, which would make as many symbols, and waits for the device.
Graph with_sizes_read_once(Graph graph) {
  std::map<ValueId, Dim> by_source;
  std::map<std::string, Dim> repeated;
  for (Node& node : graph.nodes) {
    if (!node.op.is<ReadDim>()) continue;
    const Dim symbol = node.op.as<ReadDim>()->symbol;
    ValueId source = node.inputs[0];
    for (const Node* step = graph.producer(source); step != nullptr; step = graph.producer(source)) {
      const bool is_widening = is_map(step->op, ScalarOp::kCast) && graph.type(source).dtype == DType::kI64;
      if (!step->op.is<Reshape>() && !is_widening) break;
      source = step->inputs[0];
    }
    const auto [first, is_new] = by_source.emplace(source, symbol);
    if (is_new || first->second.bounds() != symbol.bounds()) continue;
    repeated.emplace(symbol.as_symbol()->name, first->second);
    node.op = Reshape{};
  }
  return repeated.empty() ? graph : with_symbols_replaced(graph, repeated);
}

/// The present's length is the larger of the past's and a total. This is the total, if it is a symbol that does not
/// count the new rows too.
const Atom* total_of(const Graph& graph, const ExtendedCache& cache) {
  const Atom* larger = graph.type(cache.output->value).dim(2).as_atom();
  if (larger == nullptr || larger->kind != Atom::Kind::kMax) return nullptr;
  for (const Dim& operand : larger->operands)
    if (operand != graph.type(cache.past).dim(2) && operand != graph.type(cache.rows).dim(1))
      return operand.as_symbol();
  return nullptr;
}

/// A total past a fixed capacity would give a present that cannot be fed back.
Graph with_totals_bounded(const Graph& graph, const StateNames& names, SymbolNames& totals) {
  std::map<std::string, Dim> bounded;
  for (const auto& [present, cache] : find_extensions(graph, names)) {
    const Atom* total = total_of(graph, cache);
    if (total == nullptr) continue;
    totals.insert(total->name);
    if (const auto capacity = graph.type(cache.past).dim(2).constant(); capacity && total->bounds.min < *capacity)
      bounded.emplace(total->name, Dim::symbol(total->name, {total->bounds.min, *capacity}));
  }
  return bounded.empty() ? graph : with_symbols_replaced(graph, bounded);
}

Value padded_to(Builder& b, Value cache, const Dim& length) {
  return b.pad(cache, Shape(4), {0, 0, length - cache.dim(2), 0}, 0);
}

}  // namespace

Graph with_shared_buffers(const Graph& imported, const StateNames& names, SymbolNames& per_step_symbols) {
  const Graph graph = with_totals_bounded(with_sizes_read_once(imported), names, per_step_symbols);
  const std::map<ValueId, ExtendedCache> caches = find_extensions(graph, names);
  if (caches.empty()) return graph;
  const SymbolNames known = symbols_of_inputs(graph);

  const auto is_of_a_cache = [&](const Node& node) {
    return std::ranges::any_of(caches,
                               [&](const auto& entry) { return graph.producer(entry.first)->layers == node.layers; });
  };

  Builder b;
  Values renamed(graph.values.size());
  for (const Port& input : graph.inputs) renamed[input.value] = b.input(input.name, graph.type(input.value));
  for (const ShapeCheck& check : graph.checks) b.require(check);
  std::map<ValueId, Value> presents;  // And their transposes, without the entries that are left out.
  for (const Node& node : graph.nodes) {
    b.set_layers(node.layers);
    if (const auto found = caches.find(node.outputs[0]); found != caches.end()) {
      const ExtendedCache& cache = found->second;
      const Value past = renamed[cache.past];
      const Value rows = b.transpose(renamed[cache.rows], {0, 2, 1, 3});
      const Dim& wanted = graph.type(found->first).dim(2);
      // A cache must know before the run how long it can get. Entries that are left out would be zeros.
      const Dim length =
          mentions_only(wanted, known) ? wanted : max(past.dim(2), min(wanted, past.dim(2) + rows.dim(2)));
      const Value places = checked_index(b, renamed[cache.kept] + b.arange(rows.dim(2), 2, 4), length);
      const Value present = b.add(Scatter{{0, 1, kIndexed, 3}}, {padded_to(b, past, length), rows, places});
      presents[found->first] = present;
      renamed[found->first] = padded_to(b, present, wanted);
      continue;
    }
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(renamed[input]);
    if (node.op.is<Transpose>() && presents.contains(node.inputs[0]))
      presents[node.outputs[0]] = b.add(node.op, {presents.at(node.inputs[0])});
    // The operator's own attention has the layers of its cache, and a mask that hides what is left out.
    if (node.op.is<Attention>() && is_of_a_cache(node) && inputs.size() == 4 && presents.contains(node.inputs[1]) &&
        presents.contains(node.inputs[2]) && presents.at(node.inputs[1]).dim(1) == presents.at(node.inputs[2]).dim(1)) {
      for (const int i : {1, 2}) inputs[i] = presents.at(node.inputs[i]);
      inputs[3] = b.slice(inputs[3], 3, 0, inputs[1].dim(1));
    }
    const Values results = b.add_node(node.op, inputs);
    for (size_t i = 0; i < results.size(); ++i) renamed[node.outputs[i]] = results[i];
  }
  for (const Port& output : graph.outputs)
    b.output(output.name, caches.contains(output.value) ? presents.at(output.value) : renamed[output.value]);
  return remove_dead_nodes(b.finish());
}

}  // namespace temper
