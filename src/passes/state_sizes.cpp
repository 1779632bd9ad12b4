#include "passes/state_sizes.h"

#include <algorithm>
#include <ranges>

#include "ir/rebuild.h"

namespace temper {
namespace {

Graph with_symbols_replaced(const Graph& graph, const std::map<std::string, Dim>& values) {
  return substitute_symbols(graph, [&](const Atom& symbol) {
    const auto found = values.find(symbol.name);
    return found != values.end() ? std::optional(found->second) : std::nullopt;
  });
}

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

SymbolNames symbols_of_other_inputs(const Graph& graph, const StateNames& names) {
  SymbolNames symbols;
  for (const Port& input : graph.inputs) {
    if (std::ranges::count(names | std::views::values, input.name) > 0) continue;
    for (const Dim& size : graph.type(input.value).shape) add_symbols(size, symbols);
  }
  return symbols;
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
        if (!value) continue;
        SymbolNames needed;
        add_symbols(*value, needed);
        if (std::ranges::includes(known, needed)) implied.emplace(open.size.as_symbol()->name, *value);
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

}  // namespace temper
