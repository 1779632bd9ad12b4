#include "import/onnx/questions.h"

namespace temper::onnx {
namespace {

/// Empty for a condition that is data. Only an `If` asks about one, and only about its own.
std::string formula_of(Value condition) { return condition.dims() ? condition.dims()->front().str() : ""; }

}  // namespace

std::optional<bool> Answers::find(const NodeDef& node, Value condition) const {
  if (const auto known = condition.scalar()) return *known != 0;
  for (const NodeDef* asker : {&node, static_cast<const NodeDef*>(nullptr)}) {
    if (const auto found = answers_.find({asker, formula_of(condition)}); found != answers_.end()) return found->second;
  }
  return std::nullopt;
}

void Answers::add(const NodeDef& node, Value condition, bool answer) {
  answers_[{condition.dims() ? nullptr : &node, formula_of(condition)}] = answer;
}

void Answers::add_for_node_only(const NodeDef& node, Value condition, bool answer) {
  answers_[{&node, formula_of(condition)}] = answer;
}

}  // namespace temper::onnx
