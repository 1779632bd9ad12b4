// Importing the nodes of one graph or function body, with the names that are visible in it.
#pragma once

#include "import/layers/unread.h"
#include "import/onnx/item.h"
#include "import/onnx/questions.h"
#include "import/onnx/schedule.h"
#include "import/onnx/unsupported.h"

namespace temper::onnx {

/// What the scopes of one model share.
struct ModelImport {
  const ModelDef* model;
  UnsupportedNodes unsupported;
  Unread unread;
  int64_t node_count = 0;                                     ///< A function's nodes count at each call.
  std::map<const FunctionDef*, int64_t> function_sizes = {};  ///< In nodes, with all that they call.
  decltype(ImportOptions::note_input) note_input = {};
};

struct EmbeddedModel {
  std::function<Items(Builder& b, const Items& inputs, const ModelImport& outer)> apply;
};

/// Thrown on reading what an unsupported node would have given. The import goes on with the nodes that do not.
struct NeedsUnsupportedNode : std::exception {};

class Scope {
 public:
  Scope(ModelImport& import, const Opsets& opsets, Builder& builder, int depth = 0);

  /// Adds the nodes that `outputs` need. A scope imports one graph.
  Items import_graph(const GraphDef& graph, const Items& inputs, const std::vector<PortDef>& outputs);
  Items import_subgraph(Builder& b, const GraphDef& graph, const Items& inputs) const;
  const Answers& answers() const { return answers_; }
  int64_t node_count() const { return import_->node_count; }

 private:
  Scope inner_scope(Builder& b) const;
  Item lookup(const std::string& name) const;
  Items lookup(const Names& names) const;

  /// These import from a position in the schedule, and return the position after what they took.
  int step(int position);
  int fork(int position, const Question& question);
  /// Continues with one answer, when the other makes the import fail with `fault`.
  int commit(int position, const Question& question, bool answer, const Error& fault);

  void import_node(const NodeDef& node);
  Items apply(const NodeDef& node, Items inputs);
  Items call_function(const NodeDef& node, const FunctionDef& function, Items inputs) const;
  /// The names that nodes from `first` on define and nodes from `end` on read.
  Names live_names(int first, int end) const;

  ModelImport* import_;
  const Opsets* opsets_;
  Builder* builder_;
  int depth_;
  const Scope* outer_ = nullptr;
  const GraphDef* graph_ = nullptr;
  std::shared_ptr<const Schedule> schedule_;
  std::string layer_prefix_;
  std::map<std::string, std::optional<Item>> items_;  // Nothing for the result of an unsupported node.
  Answers answers_;
  std::map<std::string, Dim> size_symbols_;
};

}  // namespace temper::onnx
