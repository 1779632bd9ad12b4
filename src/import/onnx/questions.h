// Ranks that depend on sizes or on data.
//
// The IR's ranks are fixed. So the importer of a node whose ranks depend on a condition asks for that condition's
// value. If it is not known, the scope imports this node and those after it once for each answer, as the branches of an
// `If`, until their ranks agree again. Ranks that never agree end as an `OpenRank`.
#pragma once

#include <map>

#include "import/onnx/model.h"
#include "ir/builder.h"

namespace temper::onnx {

/// Thrown to ask for the value of a scalar bool.
struct Question : std::exception {
  explicit Question(Value scalar, bool lenient = false) : condition(scalar), is_lenient(lenient) {}
  Value condition;
  /// If true, and assuming the condition makes the model invalid, it is assumed false in every run.
  bool is_lenient;
};

/// Thrown where the size of an operand's axis decides a rank. The scope asks for its value, and tries the node again.
struct SizeNeeded : std::exception {
  explicit SizeNeeded(Dim open_size) : size(std::move(open_size)) {}
  Dim size;
};

/// The conditions that a scope assumes, from the branches that it is inside.
class Answers {
 public:
  std::optional<bool> find(const NodeDef& node, Value condition) const;
  /// An answer about sizes holds for later nodes too, so that they do not ask again.
  void add(const NodeDef& node, Value condition, bool answer);
  void add_for_node_only(const NodeDef& node, Value condition, bool answer);

 private:
  std::map<std::pair<const NodeDef*, std::string>, bool> answers_;
};

}  // namespace temper::onnx
