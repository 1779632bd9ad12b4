// The implementation of `Network`: an ONNX graph as plain values, with the type of each of its tensors.
#pragma once

#include <mutex>
#include <set>

#include "import/network/inference.h"
#include "import/network/weights.h"
#include "temper/network.h"

namespace temper {

/// A main graph or a subgraph. The public methods are thread-safe, and are otherwise those of `Network`.
class NetworkDefinition : public std::enable_shared_from_this<NetworkDefinition> {
 public:
  explicit NetworkDefinition(int64_t opset);
  std::shared_ptr<NetworkDefinition> subgraph();
  std::shared_ptr<NetworkDefinition> copy() const;

  std::string add_input(const std::string& name, DType dtype, const std::vector<Network::Size>& shape);
  std::string add_weight(const NetworkWeight& weight, const std::string& name);

  struct Layer {
    const std::string& op;
    const onnx::Names& inputs;
    const Network::Attributes& attributes;
    const std::string& name;
    std::optional<int> result_count;  ///< Nothing for one result that has the layer's name.
  };
  onnx::Names add_layer(const Layer& layer);
  /// Throws what `add_layer` would.
  void try_layer(const Layer& layer) const;
  /// One from a model, with the functions that it may call.
  void add_node(onnx::NodeDef node, const std::map<onnx::FunctionKey, onnx::FunctionDef>& functions);

  void mark_output(const std::string& name);
  TensorInfo info(const std::string& name) const;

  /// The network as it stands. No weight is copied.
  onnx::ModelDef model() const;

 private:
  /// Shared by a network, its subgraphs and its copies.
  struct Shared {
    explicit Shared(int64_t opset) : inference(opset) {}
    std::mutex mutex;
    TypeInference inference;
  };
  struct Weight {
    NetworkWeight value;
    /// Named by the caller, or read. Others are left over from layers that were refused or only tried.
    bool is_wanted;
  };

  NetworkDefinition(std::shared_ptr<Shared> shared, std::shared_ptr<NetworkDefinition> outer)
      : shared_(std::move(shared)), outer_(std::move(outer)) {}

  NetworkDefinition& main_graph() { return outer_ ? outer_->main_graph() : *this; }
  const NetworkDefinition& main_graph() const { return outer_ ? outer_->main_graph() : *this; }
  /// Here or in an enclosing graph. Null if there is none.
  const onnx::Item* find(const std::string& name) const;
  const onnx::Item& item(const std::string& name) const;
  std::string free_name(const std::string& wanted, const std::string& stem) const;
  void define(const std::string& name, const onnx::Item& value);
  void note_read(const std::string& name);

  onnx::Attribute attribute_of(const Network::Attribute& given) const;
  onnx::NodeDef node_of(const Layer& layer) const;
  onnx::Items infer(const onnx::NodeDef& node) const;
  onnx::Names append(onnx::NodeDef node);

  std::shared_ptr<Shared> shared_;
  std::shared_ptr<NetworkDefinition> outer_;
  onnx::GraphDef graph_;  // Without weights.
  std::map<std::string, onnx::Item> items_;
  // Only in the main graph.
  std::map<std::string, Weight> weights_;
  std::set<std::string> subgraph_names_;  // A generated name avoids these, so that it is never shadowed.
};

}  // namespace temper
