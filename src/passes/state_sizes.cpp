#include "passes/state_sizes.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "ir/rebuild.h"

namespace temper {
namespace {

/// Exporters often leave each size of each state a name of its own. Those that must equal an earlier one become it.
Graph with_shared_sizes(const Graph& graph, const StateNames& names) {
  std::set<std::string> state_inputs;
  for (const auto& [output, input] : names) state_inputs.insert(input);
  std::vector<Dim> known;
  std::map<std::string, Dim> same;
  for (const bool is_state : {false, true}) {
    for (const Port& port : graph.inputs) {
      if (state_inputs.contains(port.name) != is_state) continue;
      for (const Dim& size : graph.type(port.value).shape) {
        if (size.as_symbol() == nullptr || std::find(known.begin(), known.end(), size) != known.end()) continue;
        const auto is_required = [&](const Dim& earlier) {
          return std::any_of(graph.checks.begin(), graph.checks.end(), [&](const ShapeCheck& check) {
            return check.must_be_zero == size - earlier || check.must_be_zero == earlier - size;
          });
        };
        const auto twin = is_state ? std::find_if(known.begin(), known.end(), is_required) : known.end();
        if (twin != known.end()) {
          const auto earlier = same.find(twin->as_symbol()->name);
          same.emplace(size.as_symbol()->name, earlier != same.end() ? earlier->second : *twin);
        }
        known.push_back(size);
      }
    }
  }
  return same.empty() ? graph : with_symbols_replaced(graph, same);
}

/// An open size of a state, and what it is after a run.
struct StateSize {
  Dim size;
  Dim next;
};

/// The value that the check leaves for the size, if any.
std::optional<Dim> solve_for(const StateSize& open, const ShapeCheck& check) {
  // A run reads as much of the state as it then writes.
  if (check.must_be_zero == max(open.next - open.size, 0)) return open.next;
  const std::optional<Linear> linear = linear_in(check.must_be_zero, open.size);
  if (!linear || linear->coefficient == 0) return std::nullopt;
  const Dim value = floor_div(-linear->rest, linear->coefficient);
  // A remainder is left to the check itself, but sizes that cancel out must do so exactly.
  const bool is_exact = linear->coefficient.is_constant() || value * linear->coefficient + linear->rest == 0;
  return is_exact && value != 0 ? std::optional(value) : std::nullopt;
}

/// The states' sizes that are not `known`, and along which no state grows.
std::vector<StateSize> unexplained_sizes(const Graph& graph, const StateNames& names, const SymbolNames& known) {
  std::vector<StateSize> sizes;
  std::vector<Dim> growing;
  for (const Port& output : graph.outputs) {
    if (!names.contains(output.name)) continue;
    const Shape& shape = graph.type(std::ranges::find(graph.inputs, names.at(output.name), &Port::name)->value).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Atom* symbol = shape[axis].as_symbol();
      if (symbol == nullptr || known.contains(symbol->name)) continue;
      const Dim& next = graph.type(output.value).shape[axis];
      sizes.push_back({shape[axis], next});
      if (next != shape[axis] && next.depends_on(symbol->name)) growing.push_back(shape[axis]);
    }
  }
  std::erase_if(sizes, [&](const StateSize& open) { return std::ranges::count(growing, open.size) > 0; });
  return sizes;
}

/// Replaces the states' sizes that a shape check decides, such as the size of a head, which the new rows have too.
Graph with_implied_sizes(Graph graph, const StateNames& names) {
  const SymbolNames known = symbols_of_other_inputs(graph, names);
  while (true) {
    std::map<std::string, Dim> implied;
    for (const StateSize& open : unexplained_sizes(graph, names, known)) {
      for (const ShapeCheck& check : graph.checks) {
        const std::optional<Dim> value = solve_for(open, check);
        if (value && mentions_only(*value, known)) implied.emplace(open.size.as_symbol()->name, *value);
      }
    }
    if (implied.empty()) return graph;
    graph = with_symbols_replaced(graph, implied);
  }
}

}  // namespace

Graph with_state_sizes_settled(const Graph& graph, const StateNames& names) {
  return with_implied_sizes(with_shared_sizes(graph, names), names);
}

SymbolNames find_per_step_symbols(const Graph& graph, const States& states) {
  SymbolNames growing;
  SymbolNames of_states;
  for (int slot = 0; slot < states.count(); ++slot) {
    if (states.slots[slot].is_undo_log()) continue;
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

Graph with_symbols_replaced(const Graph& graph, const std::map<std::string, Dim>& values) {
  return substitute_symbols(graph, [&](const Atom& symbol) {
    const auto found = values.find(symbol.name);
    return found != values.end() ? std::optional(found->second) : std::nullopt;
  });
}

SymbolNames symbols_of_inputs(const Graph& graph) { return symbols_of_other_inputs(graph, {}); }

SymbolNames symbols_of_other_inputs(const Graph& graph, const StateNames& names) {
  SymbolNames symbols;
  for (const Port& input : graph.inputs) {
    if (std::ranges::count(names | std::views::values, input.name) > 0) continue;
    for (const Dim& size : graph.type(input.value).shape) add_symbols(size, symbols);
  }
  return symbols;
}

bool mentions_only(const Dim& size, const SymbolNames& symbols) {
  SymbolNames needed;
  add_symbols(size, needed);
  return std::ranges::includes(symbols, needed);
}

}  // namespace temper
