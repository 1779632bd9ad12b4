// The sizes that a plan is tuned for.
#pragma once

#include "ir/graph.h"

namespace temper {

struct Problem;

/// `given`, with a guess within its bounds for every other symbol of the graph and its subgraphs, as
/// `fit_sizes_to_graph` leaves them.
Bindings complete_typical_sizes(const Graph& graph, const Bindings& given);

/// Those of `sizes` that the graph's inputs decide. The others depend on data, and a guess at them may describe no
/// run that can happen, so nothing may be run with it.
Bindings input_sizes(const Graph& graph, const Bindings& sizes);

bool has_all(const Bindings& sizes, const SymbolNames& names);

/// As in a branch that is for other sizes, where a window is longer than its input.
bool has_negative_size(const Problem& problem, const Bindings& sizes);

/// Whether the checks hold, as far as `sizes` decides them.
bool satisfies_checks(const Graph& graph, const Bindings& sizes);

}  // namespace temper
