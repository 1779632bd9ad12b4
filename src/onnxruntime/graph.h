// ONNX Runtime's view of a graph as plain values, which can outlive the call that showed it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnxruntime/ort_api.h"
#include "temper/network.h"

namespace temper::ort {

/// An empty name is a size that nothing is known of.
using Shape = std::vector<Network::Size>;
using Names = std::vector<std::string>;

/// What ONNX Runtime has inferred. It enforces that only for the model's inputs, and there only ranks and fixed sizes.
struct ValueType {
  /// None for what cannot pass between ONNX Runtime and an engine: sequences, optionals, strings and packed types.
  std::optional<DType> dtype;
  std::optional<Shape> shape;
};

struct Graph;

struct Node {
  const OrtNode* handle = nullptr;  ///< Valid only during the call that showed the graph.
  std::string name;
  std::string op;  ///< As `Network` spells it.
  Names inputs;    ///< An empty name is an optional operand that is left out.
  Names captures;  ///< What its bodies read of this graph, and of those around it.
  Names outputs;
  Network::Attributes attributes;
  std::vector<Graph> bodies;
  std::string obstacle;  ///< If it is already plain that Temper cannot take the node, why.

  /// The inputs that are there, and the captures.
  Names operands() const;
};

struct Graph {
  int opset = Network::kDefaultOpset;
  std::string attribute;  ///< Of a body: its name in its node.
  Names inputs;
  Names outputs;
  std::vector<Node> nodes;  ///< In topological order.
  std::map<std::string, ValueType> types;
  /// Those of a body are only its own. They are ONNX Runtime's memory until `own_weights`.
  std::map<std::string, Tensor> weights;
  bool reads_outer_values = false;
};

Graph read_graph(const OrtGraph* graph);
/// For the nodes that ONNX Runtime has fused into `fused`, which gives the order of the inputs and outputs.
Graph read_fused_graph(const OrtGraph* graph, const OrtNode* fused);
/// The branches or the body of a node, each as a graph by itself.
std::vector<Graph> read_nested_graphs(const OrtNode* node);

void own_weights(Graph& graph);

}  // namespace temper::ort
