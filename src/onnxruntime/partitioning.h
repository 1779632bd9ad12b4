// Choosing the largest groups of nodes that can each become one engine.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "onnxruntime/graph.h"

namespace temper::ort {

struct Partitioning {
  /// Indices of nodes, in order. No path leaves a group and comes back to it, and only tensors of numbers enter or
  /// leave.
  std::vector<std::vector<std::size_t>> groups;
  /// For each node, why it is left to ONNX Runtime; or empty if it is in a group.
  std::vector<std::string> obstacles;

  bool takes_everything() const;
};

Partitioning partition(const Graph& graph);

}  // namespace temper::ort
