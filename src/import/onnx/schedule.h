// The order in which to import the nodes of a graph.
#pragma once

#include <unordered_map>

#include "import/onnx/model.h"

namespace temper::onnx {

struct Schedule {
  /// Those that the outputs need, each after those that it needs, and otherwise in the order of the file.
  std::vector<const NodeDef*> nodes;
  /// For each name that is read, the position of its last reader. For an output that is one past the last node.
  std::unordered_map<std::string, int> last_use;
};

Schedule make_schedule(const GraphDef& graph, const std::vector<PortDef>& outputs);

std::vector<const GraphDef*> subgraphs_of(const NodeDef& node);
/// `node "stem/conv" (Conv)`
std::string describe(const NodeDef& node);

}  // namespace temper::onnx
