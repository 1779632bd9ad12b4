// Turning nodes of a `Graph` into layers of a `Network`.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "onnxruntime/graph.h"

namespace temper::ort {

/// Layers get their nodes' names, so that errors and options speak of the user's model. The graph must outlive this.
class Definition {
 public:
  explicit Definition(const Graph& graph);
  Definition(const Definition&) = delete;
  Definition& operator=(const Definition&) = delete;

  Network& network() { return network_; }

  /// From now on the value is an input of the network, whatever it was before.
  void add_input(const std::string& value, DType dtype, const Shape& shape);
  /// Adds the node, with its branches or body, or gives the reason why Temper cannot take it.
  std::optional<Error> try_add(const Node& node);

  /// Whether the value is a weight, an input or a result.
  bool has(const std::string& value) const { return tensors_.contains(value) || graph_.weights.contains(value); }
  /// The value's name in the network.
  const std::string& tensor(const std::string& value);

 private:
  Definition(const Graph& body, Definition& outer);

  std::string unique_name(const std::string& wanted, std::size_t result_count = 1);
  void define_body(const Node& owner);
  void add_body_inputs(const Node& owner);

  const Graph& graph_;
  Definition* outer_ = nullptr;
  Network network_;
  std::shared_ptr<std::set<std::string>> taken_names_;  // Shared with the bodies.
  std::map<std::string, std::string> tensors_;
};

}  // namespace temper::ort
