// The order in which to import the nodes of a graph.
#pragma once

#include <map>
#include <set>

#include "import/onnx/model.h"

namespace temper::onnx {

struct Schedule {
  /// Those that the outputs need, each after those that it needs, and otherwise in the order of the file.
  std::vector<const NodeDef*> nodes;
  /// For each name that a node reads, the position of its last reader.
  std::map<std::string, int> last_reader;
  std::set<std::string> outputs;

  bool is_read_from(int position, const std::string& name) const;
  bool is_needed_from(int position, const std::string& name) const;
};

Schedule make_schedule(const GraphDef& graph, const std::vector<PortDef>& outputs);

/// The node's inputs, and what its subgraphs capture.
Names names_read(const NodeDef& node);
std::vector<const GraphDef*> subgraphs_of(const NodeDef& node);
/// `node "stem/conv" (Conv)`
std::string describe(const NodeDef& node);

}  // namespace temper::onnx
