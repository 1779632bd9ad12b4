// Changing the types and layouts in which a graph takes its inputs and gives its outputs.
#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/graph.h"

namespace temper {

/// The ports of these names, [n, c, spatial...] before, become [n, spatial..., c].
Graph with_channels_last_ports(const Graph& graph, const std::set<std::string>& names);

/// The f32 ports get the type `dtype`.
Graph with_float_ports(const Graph& graph, DType dtype);

/// The ports of these names get these types, which must be of their own kind: floats, or integers.
Graph with_port_types(const Graph& graph, const std::map<std::string, DType>& types);

}  // namespace temper
