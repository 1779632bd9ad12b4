// The text form of a graph. It parses back, and engine files store it, so what it once accepted it always accepts.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace temper {

struct PrintOptions {
  /// Called for each tensor too large to write out; the number it returns is written instead.
  /// Without it, every tensor is written out in full.
  std::function<int64_t(const Tensor&)> store_weight;
  /// Without names, of ports, layers and checks, graphs that compute the same print the same.
  bool with_names = true;
};

std::string print_graph(const Graph& graph, const PrintOptions& options = {});

/// Gives the tensor that `store_weight` numbered, with the type and shape that the text declares, or throws.
using LoadWeight = std::function<Tensor(int64_t number, DType dtype, const Ints& shape)>;

/// Adds exactly the nodes in the text. Malformed text throws `kInvalidModel` with its line and column.
Graph parse_graph(std::string_view source, const LoadWeight& load_weight = {});

}  // namespace temper
