// Working out the open sizes of states, which no input gives when a sequence starts.
#pragma once

#include "passes/states.h"

namespace temper {

/// The graph with each such size replaced by what its checks say that it equals.
Graph with_state_sizes_settled(const Graph& graph, const StateNames& names);

}  // namespace temper
