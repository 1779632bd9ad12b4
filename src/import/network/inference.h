// The types and symbolic shapes of a network's tensors.
//
// Each layer is imported, by the function of its ONNX operator, into a scratch graph that is never run. So a network
// has no shape rules and no checks of its own. A build imports the layers again, since its profiles, outputs and
// corrections change what the graph becomes.
#pragma once

#include <functional>

#include "import/onnx/item.h"
#include "import/onnx/model.h"

namespace temper {

/// Its items stay valid for as long as it lives, whatever is inferred later and whether or not that throws.
class TypeInference {
 public:
  explicit TypeInference(int64_t opset);

  const onnx::Opsets& opsets() const { return model_.opsets; }
  const auto& functions() const { return model_.functions; }
  /// Those of a name that is known already are passed over.
  void add_functions(const std::map<onnx::FunctionKey, onnx::FunctionDef>& functions);

  onnx::Item input(const onnx::PortDef& port);
  onnx::Item weight(const Tensor& value);
  /// One for each output that has a name. `find` gives the tensors that the node and its subgraphs read.
  onnx::Items results(const onnx::NodeDef& node, const std::function<onnx::Item(const std::string&)>& find);

 private:
  onnx::ModelDef model_;  // It has no graph.
  Builder scratch_;
};

/// A node that has only its operator, which is given as `NAME` or `DOMAIN::NAME`.
onnx::NodeDef node_of_operator(const std::string& op);
/// Whether an operator or a plugin implements it.
bool is_implemented(const onnx::NodeDef& node);

/// How a model's file would declare the item. Sizes that are not fixed are left open.
onnx::TypeDef declared_type(const onnx::Item& item);

}  // namespace temper
