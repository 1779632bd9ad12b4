// The types and layouts that the options give to an imported graph's inputs and outputs.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "ir/graph.h"
#include "temper/options.h"

namespace temper {

/// From `port_types`. Where there are any, `io_type` is resolved here too, so that a port's own type wins.
std::map<std::string, DType> named_port_types(const Graph& graph, const BuildOptions& options);

/// The type of the f32 ports that `named_port_types` leaves, if it is another.
std::optional<DType> float_port_type(const BuildOptions& options);

/// `io_layout` applies to the images that are not states, and `port_layouts` overrides it.
std::set<std::string> channels_last_ports(const Graph& graph, const BuildOptions& options);

}  // namespace temper
