// GroupQueryAttention, as it is when its past and its present share a buffer.
#pragma once

#include "passes/states.h"

namespace temper {

/// For a graph as it was imported. The operator's present is a new tensor, with zeros after each row's length. Where
/// that is a state, it becomes a scatter into the past, which leaves those entries alone: attention never reads them.
/// Adds the symbols of the total length to `per_step_symbols`.
Graph with_shared_buffers(const Graph& graph, const StateNames& names, SymbolNames& per_step_symbols);

}  // namespace temper
