#include "passes/states.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "ir/rebuild.h"
#include "passes/rules/rules.h"
#include "passes/state_sizes.h"
#include "support/dtype.h"

namespace temper {
namespace {

using Kind = StateSlot::Kind;

bool is_float_cast(const Graph& graph, const Node& node) {
  const auto* map = node.op.as<Map>();
  return map != nullptr && map->op == ScalarOp::kCast && is_float(map->to) &&
         is_float(graph.type(node.inputs[0]).dtype);
}

/// Some value is `transpose(source, order)`, perhaps in another precision.
struct Trail {
  ValueId source;
  Axes order;
};

Trail trace(const Graph& graph, ValueId value) {
  Trail trail{value, axis_range(0, graph.type(value).rank())};
  bool has_cast = false;
  while (const Node* node = graph.producer(trail.source)) {
    if (const auto* transpose = node->op.as<Transpose>()) {
      trail.order = permute(transpose->order, trail.order);
    } else if (!is_float_cast(graph, *node) || std::exchange(has_cast, true)) {
      break;
    }
    trail.source = node->inputs[0];
  }
  return trail;
}

struct Pair {
  const Port* input;
  const Port* output;
  const Node* concat = nullptr;  ///< If the output is the input followed by new rows.
  Axes concat_order;             ///< Of its axes, among the model's.
};

Pair pair_up(const Graph& graph, const Port& input, const Port& output) {
  const Trail after = trace(graph, output.value);
  const Node* node = graph.producer(after.source);
  if (node == nullptr || !node->op.is<Concat>() || node->inputs.size() < 2) return {&input, &output};
  const Trail before = trace(graph, node->inputs[0]);
  if (before.source != input.value || before.order != inverse_order(after.order)) return {&input, &output};
  const Shape& shape = graph.type(input.value).shape;
  const Dim& length = shape[before.order[node->op.as<Concat>()->axis]];
  if (length.as_symbol() == nullptr || std::count(shape.begin(), shape.end(), length) > 1) return {&input, &output};
  return {&input, &output, node, before.order};
}

/// `attention` over keys and values with spare rows after the first `keys`.
Value attend_to_capacity(Builder& b, Attention op, const Values& inputs, Value k, Value v) {
  const Dim& queries = inputs[0].dim(1);
  const Dim& keys = inputs[1].dim(1);
  const Dim& capacity = k.dim(1);
  const Value end = std::exchange(op.causal, false) ? b.arange(queries, 2, 4) + b.dim(keys - queries + 1) : b.dim(keys);
  const auto pad_to_capacity = [&](Value mask) {
    mask = b.with_rank(mask, 4);
    return mask.dim(3) == 1 ? mask : b.pad(mask, Shape(4), {0, 0, 0, capacity - mask.dim(3)}, 0);
  };
  const Value mask = inputs.size() > 3 ? pad_to_capacity(inputs[3]) : b.scalar(0, DType::kF32);
  Values padded = {inputs[0], k, v, b.select(b.less(b.arange(capacity, 3, 4), end), mask, -INFINITY)};
  if (inputs.size() > 4) padded.push_back(pad_to_capacity(inputs[4]));
  return b.add(op, padded);
}

class StateWriter {
 public:
  StateWriter(const Graph& graph, States& states) : graph_(graph), states_(states), renamed_(graph.values.size()) {}

  Graph run(const StateNames& names) {
    std::vector<Pair> pairs;
    for (const Port& input : graph_.inputs) {
      const auto feeds = [&](const Port& port) {
        return names.contains(port.name) && names.at(port.name) == input.name;
      };
      if (const auto output = std::find_if(graph_.outputs.begin(), graph_.outputs.end(), feeds);
          output != graph_.outputs.end()) {
        pairs.push_back(pair_up(graph_, input, *output));
      } else {
        renamed_[input.value] = b_.input(input.name, graph_.type(input.value));
      }
    }
    for (const Pair& pair : pairs) {
      b_.set_layers({pair.input->name});
      if (pair.concat != nullptr && !caches_.contains(pair.concat)) {
        add_cache(pair);
      } else {
        add_plain(pair);
      }
    }
    for (const ShapeCheck& check : graph_.checks) b_.require(check);
    for (const Node& node : graph_.nodes) add(node);

    for (const Port& port : graph_.outputs)
      if (!names.contains(port.name)) b_.output(port.name, renamed_[port.value]);
    for (const auto& [name, make] : results_) {
      b_.set_layers({name});
      b_.output(name, make());
    }
    return b_.finish();
  }

 private:
  struct Cache {
    Value rows;  ///< Before the run, and after it once the concatenation has been met.
    Axes order;  ///< Of its axes, among the concatenation's.
  };

  void add_plain(const Pair& pair) {
    const TensorType& type = graph_.type(pair.input->value);
    renamed_[pair.input->value] = b_.input(pair.input->name, type);
    states_.slots.push_back({Kind::kPlain, type.dtype, axis_range(0, type.rank())});
    results_.emplace_back(pair.output->name, [this, value = pair.output->value] { return renamed_[value]; });
  }

  int counter_for(const Pair& pair, const Dim& length, const Dim& next_length) {
    const auto [entry, is_new] = counters_.emplace(text("{} {}", length, next_length), states_.count());
    if (!is_new) return entry->second;
    b_.input(pair.input->name + " (length)", {DType::kU8, {length, 0}});
    states_.slots.push_back({Kind::kCounter, DType::kU8, {0, 1}});
    results_.emplace_back(pair.output->name + " (length)",
                          [this, next_length] { return b_.full({next_length, 0}, 0, DType::kU8); });
    return entry->second;
  }

  void add_cache(const Pair& pair) {
    const int axis = pair.concat->op.as<Concat>()->axis;
    const TensorType& old_rows = graph_.type(pair.concat->inputs[0]);
    const int counter = counter_for(pair, old_rows.dim(axis), graph_.type(pair.concat->outputs[0]).dim(axis));
    Axes order = axis_range(0, old_rows.rank());
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    Shape shape = permute(old_rows.shape, order);
    shape[0] = Dim::symbol(text("$capacity{}", counter), {1, Interval::kHighest});
    const Value rows = b_.input(pair.input->name, {old_rows.dtype, shape});
    caches_[pair.concat] = {rows, order};

    const StateSlot slot{Kind::kCache, graph_.type(pair.input->value).dtype, permute(pair.concat_order, order),
                         counter};
    states_.slots.push_back(slot);
    renamed_[pair.input->value] =
        b_.cast(b_.transpose(b_.slice(rows, 0, 0, old_rows.dim(axis)), inverse_order(slot.order)), slot.dtype);
    results_.emplace_back(pair.output->name, [this, concat = pair.concat] { return caches_.at(concat).rows; });
  }

  Value append(const Node& concat, const Values& inputs) {
    Cache& cache = caches_.at(&concat);
    const int axis = concat.op.as<Concat>()->axis;
    const Dim& length = graph_.type(concat.outputs[0]).dim(axis);
    b_.require_at_most(length, cache.rows.dim(0), "a state is to hold {} rows, but its capacity is {}");
    const Value added = b_.transpose(b_.concat({inputs.begin() + 1, inputs.end()}, axis), cache.order);
    Axes from = axis_range(0, added.rank());
    from[0] = kIndexed;
    const Value places = b_.arange(added.dim(0), 0, added.rank()) + b_.dim(inputs[0].dim(axis));
    cache.rows = b_.add(Scatter{from}, {cache.rows, added, places});
    const Value padded = padded_[concat.outputs[0]] = b_.transpose(cache.rows, inverse_order(cache.order));
    return b_.slice(padded, axis, 0, length);
  }

  bool attends_to_caches(const Node& node) const {
    if (!node.op.is<Attention>() || !padded_.contains(node.inputs[1]) || !padded_.contains(node.inputs[2]))
      return false;
    const Dim& capacity = padded_.at(node.inputs[1]).dim(1);
    return capacity != graph_.type(node.inputs[1]).dim(1) && capacity == padded_.at(node.inputs[2]).dim(1);
  }

  void add(const Node& node) {
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(renamed_[input]);
    b_.set_layers(node.layers);
    Values results;
    if (caches_.contains(&node)) {
      results = {append(node, inputs)};
    } else if (attends_to_caches(node)) {
      results = {attend_to_capacity(b_, *node.op.as<Attention>(), inputs, padded_.at(node.inputs[1]),
                                    padded_.at(node.inputs[2]))};
    } else {
      results = b_.add_node(node.op, inputs);
      if ((node.op.is<Transpose>() || is_float_cast(graph_, node)) && padded_.contains(node.inputs[0]))
        padded_[node.outputs[0]] = b_.add(node.op, {padded_.at(node.inputs[0])});
    }
    for (size_t i = 0; i < results.size(); ++i) renamed_[node.outputs[i]] = results[i];
  }

  const Graph& graph_;
  States& states_;
  Builder b_;
  Values renamed_;
  std::map<ValueId, Value> padded_;  // The same value with its cache's spare rows.
  std::map<const Node*, Cache> caches_;
  std::map<std::string, int> counters_;
  std::vector<std::pair<std::string, std::function<Value()>>> results_;  // By slot.
};

/// The sizes along which states grow, and those of other inputs that are checked against them or gathered along
/// them, as a mask's is.
SymbolNames find_per_step_symbols(const Graph& graph, const States& states) {
  SymbolNames growing;
  SymbolNames of_states;
  for (int slot = 0; slot < states.count(); ++slot) {
    const Shape& taken = graph.type(states.input(graph, slot).value).shape;
    const Shape& given = graph.type(states.output(graph, slot).value).shape;
    for (size_t axis = 0; axis < taken.size(); ++axis) {
      add_symbols(given[axis], of_states);
      const Atom* symbol = taken[axis].as_symbol();
      const Atom* whole = given[axis].as_atom();
      const bool is_kept = whole != nullptr && (whole->kind == Atom::Kind::kBroadcast || given[axis] == taken[axis]);
      if (symbol != nullptr && !is_kept && given[axis].depends_on(symbol->name)) growing.insert(symbol->name);
    }
  }
  SymbolNames of_others;
  for (const TensorType& type : graph.input_types())
    for (const Dim& size : type.shape) add_symbols(size, of_others);
  std::erase_if(of_others, [&](const std::string& name) { return of_states.contains(name); });

  SymbolNames per_step_symbols = growing;
  const auto add_companions = [&](const SymbolNames& names) {
    const auto is_named = [&](const std::string& name) { return names.contains(name); };
    if (std::any_of(growing.begin(), growing.end(), is_named))
      std::copy_if(of_others.begin(), of_others.end(), std::inserter(per_step_symbols, per_step_symbols.end()),
                   is_named);
  };
  for (const ShapeCheck& check : graph.checks) {
    SymbolNames names;
    add_symbols(check.must_be_zero, names);
    add_companions(names);
  }
  for (const Node& node : graph.nodes) {
    if (!node.op.is<Gather>()) continue;
    SymbolNames names = mentioned_symbols(graph, node);
    for (const Dim& size : graph.type(node.inputs[0]).shape) add_symbols(size, names);
    add_companions(names);
  }
  return per_step_symbols;
}

}  // namespace

Graph with_states(const Graph& graph, const StateNames& names, States& states) {
  RewriteGate gate;
  Graph result = StateWriter(with_state_sizes_settled(graph, names), states).run(names);
  for (const Rules& rules : {transpose_rules(), late_transpose_rules()})
    result = rewrite(std::move(result), rules, gate);
  verify(result);
  states.per_step_symbols = find_per_step_symbols(result, states);
  return result;
}

}  // namespace temper
