// For a graph from a file that is not trusted. Whoever makes a slice or a `Reindex` vouches that it stays inside its
// input, and kernels do not check that.
#pragma once

#include "ir/graph.h"

namespace temper {

/// Gives each view for which that cannot be proved a fill value of zero, in subgraphs too.
Graph guard_views(const Graph& graph);

}  // namespace temper
