// The graph: nodes in SSA form, in an order in which they can run.
//
// A graph is built once, by a `Builder`, and then only read; a pass builds a new one. The order also respects symbols:
// a node that defines one comes before every node that mentions it.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/op.h"

namespace temper {

using ValueId = int;
using NodeId = int;
inline constexpr NodeId kNoNode = -1;

struct ValueInfo {
  TensorType type;
  NodeId producer = kNoNode;  ///< A graph input has none.
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<std::string> layers;  ///< The layers of the source model that this node came from.
};

/// An input or output. One value may be several outputs, and may be an input or a constant.
struct Port {
  std::string name;
  ValueId value = 0;
};

struct Graph {
  // Deques, so that references stay valid while a builder appends.
  std::deque<ValueInfo> values;
  std::deque<Node> nodes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<ShapeCheck> checks;

  const TensorType& type(ValueId value) const { return values[value].type; }
  /// Null for a graph input.
  const Node* producer(ValueId value) const;
  /// Null unless a `Constant` produces the value.
  const Tensor* constant(ValueId value) const;
  Types input_types() const;
  Types output_types() const;
};

/// For each value, how many times nodes and the graph's outputs use it.
std::vector<int> use_counts(const Graph& graph);
/// For each value, the nodes that use it, once for each use.
std::vector<std::vector<NodeId>> users(const Graph& graph);

using SymbolNames = std::set<std::string, std::less<>>;
void add_symbols(const Dim& dim, SymbolNames& names);
/// The symbols in the node's fields, subgraphs and result types, apart from the positions of a `Reindex`.
SymbolNames mentioned_symbols(const Graph& graph, const Node& node);
/// The symbols to which running the node gives values. It may include some that had the same value before.
SymbolNames bound_symbols(const Graph& graph, const Node& node);

/// Drops the nodes that no output needs, and the checks on symbols that only those defined. Inputs stay.
Graph remove_dead_nodes(Graph graph);

/// Infers every type again and checks order and references, in subgraphs too. Throws `kInvalidModel`.
void verify(const Graph& graph);

/// What an importer gives.
struct Model {
  Graph graph;
  std::map<std::string, std::string> metadata;
};

}  // namespace temper
