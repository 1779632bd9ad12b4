// Making the body of a step from a group of nodes.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "loop/groups.h"
#include "loop/overflow_checks.h"

namespace temper::loop {

struct StepBody {
  GraphRef graph;
  std::vector<ValueId> inputs;      ///< In the graph that the group is of.
  std::vector<std::string> layers;  ///< The leader's come first.
};

/// `harm` is what `find_harmful_overflows` gives. Of the body's nodes, only the checks keep their layers.
StepBody body_of(const Graph& graph, const Group& group, const std::vector<Sides>& harm);

/// A body that gives its one input.
GraphRef copying_body(const TensorType& type);

/// Adds a node whose types are already known, and returns it.
const Node& append_node(Graph& graph, Op op, std::vector<ValueId> inputs, const Types& results,
                        std::vector<std::string> layers = {});
ValueId append_input(Graph& graph, std::string name, TensorType type);

}  // namespace temper::loop
