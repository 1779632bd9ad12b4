// What it costs to compute a value again instead of storing it.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "loop/groups.h"

namespace temper::loop {

/// A constant of one element, an iota or `Dims`: it is written into the code, and reads no memory.
bool is_immediate(const Node& node);

/// A cast to a type that takes more memory.
bool is_widening_cast(const Graph& graph, const Node& node);
/// Whether it shifts or scales widened bytes by a constant. If so, the bytes should be stored, and not its result.
bool is_dequantizing(const Graph& graph, const Node& node);

/// For each node, whether it takes an instruction or two, and, together with the cheap nodes before it, reads no more
/// memory than its stored result would take to read.
std::vector<bool> find_cheap_nodes(const Graph& graph, const std::vector<Membership>& members);

}  // namespace temper::loop
