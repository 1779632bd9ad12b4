// For a graph that comes from a file. Whoever makes a slice or a `Reindex` guarantees that it stays inside its input,
// and kernels do not check that.
#pragma once

#include "ir/graph.h"

namespace temper {

/// Where that cannot be proved, a slice with steps of 1 gets a check of its sizes, and any other view a fill value of
/// zero. Subgraphs are entered.
Graph guard_views(const Graph& graph);

}  // namespace temper
