// Moving guessed sizes to values that a graph accepts: long enough for its windows, divisible as its reshapes need.
#pragma once

#include "ir/graph.h"

namespace temper {

/// `sizes` has every symbol of the graph and its subgraphs. As far as a short search can, the result satisfies the
/// graph's checks and leaves no GEMM or output empty. A symbol of `given` moves only if a size would be negative.
Bindings fit_sizes_to_graph(const Graph& graph, const Bindings& sizes, const Bindings& given);

}  // namespace temper
