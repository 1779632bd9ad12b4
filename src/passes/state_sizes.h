// Working out the open sizes of states, which no input gives when a sequence starts.
#pragma once

#include "passes/states.h"

namespace temper {

/// The graph with each such size replaced by what its checks say that it equals.
Graph with_state_sizes_settled(const Graph& graph, const StateNames& names);

/// The sizes along which states grow, and those of other inputs that are checked against them or gathered along
/// them, as a mask's is. `graph` has its `states`.
SymbolNames find_per_step_symbols(const Graph& graph, const States& states);

Graph with_symbols_replaced(const Graph& graph, const std::map<std::string, Dim>& values);
SymbolNames symbols_of_inputs(const Graph& graph);
/// Those of the inputs that are no states.
SymbolNames symbols_of_other_inputs(const Graph& graph, const StateNames& names);
bool mentions_only(const Dim& size, const SymbolNames& symbols);

}  // namespace temper
