// Collects the nodes that cannot be imported, so that one error lists them all.
#pragma once

#include <set>

#include "import/onnx/model.h"

namespace temper::onnx {

class UnsupportedNodes {
 public:
  explicit UnsupportedNodes(const ModelDef& model) : model_(&model) {}

  void add(const NodeDef& node, std::string_view reason);
  /// For a node that cannot even be tried: adds it, and those inside it, if their operators are unknown.
  void add_if_unknown(const NodeDef& node);
  [[noreturn]] void report() const;

 private:
  const ModelDef* model_;
  std::map<std::string, std::set<std::string>> nodes_by_fault_;
  std::set<const NodeDef*> listed_;
  std::set<const FunctionDef*> searched_;
};

/// The model's own function that a node calls, or null.
const FunctionDef* find_function(const ModelDef& model, const NodeDef& node);

}  // namespace temper::onnx
