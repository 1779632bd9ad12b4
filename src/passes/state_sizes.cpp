#include "passes/state_sizes.h"

#include <algorithm>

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

/// The value that the check leaves for `size`, if that only takes symbols that are `known`.
std::optional<Dim> solve_for(const Dim& size, const ShapeCheck& check, const SymbolNames& known) {
  const std::optional<Linear> linear = linear_in(check.must_be_zero, size);
  if (!linear || linear->coefficient == 0) return std::nullopt;
  const Dim value = floor_div(-linear->rest, linear->coefficient);
  SymbolNames names;
  add_symbols(value, names);
  // A remainder is left to the check itself, but sizes that cancel out must do so exactly.
  const bool is_exact = linear->coefficient.is_constant() || value * linear->coefficient + linear->rest == 0;
  return is_exact && value != 0 && std::ranges::includes(known, names) ? std::optional(value) : std::nullopt;
}

/// The open sizes of states that no other input has and that stay the same from run to run.
std::vector<Dim> unexplained_sizes(const Graph& graph, const StateNames& names, SymbolNames& of_other_inputs) {
  std::map<std::string, const Shape*> next_shapes;  // By input.
  for (const Port& output : graph.outputs)
    if (names.contains(output.name)) next_shapes[names.at(output.name)] = &graph.type(output.value).shape;
  std::vector<Dim> sizes;
  std::vector<Dim> growing;
  for (const Port& input : graph.inputs) {
    const Shape& shape = graph.type(input.value).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!next_shapes.contains(input.name)) {
        add_symbols(shape[axis], of_other_inputs);
      } else if (const Atom* symbol = shape[axis].as_symbol()) {
        const Dim& next = (*next_shapes[input.name])[axis];
        (next != shape[axis] && next.depends_on(symbol->name) ? growing : sizes).push_back(shape[axis]);
      }
    }
  }
  std::erase_if(sizes, [&](const Dim& size) {
    return of_other_inputs.contains(size.as_symbol()->name) || std::ranges::count(growing, size) > 0;
  });
  return sizes;
}

/// Replaces those that a check decides, such as the size of a head, which the new rows have too.
Graph with_implied_sizes(Graph graph, const StateNames& names) {
  while (true) {
    SymbolNames known;
    std::map<std::string, Dim> implied;
    for (const Dim& size : unexplained_sizes(graph, names, known))
      for (const ShapeCheck& check : graph.checks)
        if (const std::optional<Dim> value = solve_for(size, check, known))
          implied.emplace(size.as_symbol()->name, *value);
    if (implied.empty()) return graph;
    graph = with_symbols_replaced(graph, implied);
  }
}

}  // namespace

Graph with_state_sizes_settled(const Graph& graph, const StateNames& names) {
  return with_implied_sizes(with_shared_sizes(graph, names), names);
}

}  // namespace temper
