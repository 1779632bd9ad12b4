// An engine's inputs and outputs, as its caller sees them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "temper/engine.h"

namespace temper {

/// For messages.
std::string names_of(const std::vector<TensorInfo>& ports);
/// Throws if there is none. `role` is "input", "output" or the like.
const TensorInfo& port_named(const std::vector<TensorInfo>& ports, std::string_view name, std::string_view role);

template <class Map>
void require_known_names(const Map& given, const std::vector<TensorInfo>& ports, std::string_view role) {
  for (const auto& entry : given) port_named(ports, entry.first, role);
}

/// "[batch,3,224,224]"
std::string shape_text(const TensorInfo& port);
/// "f32[batch,3,224,224]"
std::string type_text(const TensorInfo& port);
/// "8", or "1:8:32"
std::string range_text(const Range& range);

/// The axis order that takes a tensor from the caller's shape to the graph's.
std::vector<int> memory_order(Layout layout, int rank);

}  // namespace temper
