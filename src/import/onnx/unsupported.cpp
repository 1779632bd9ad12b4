#include "import/onnx/unsupported.h"

#include "import/onnx/operators.h"
#include "import/onnx/plugins.h"
#include "import/onnx/schedule.h"

namespace temper::onnx {

const FunctionDef* find_function(const ModelDef& model, const NodeDef& node) {
  const auto found = model.functions.find({node.domain, node.op, node.overload});
  return found == model.functions.end() ? nullptr : &found->second;
}

void UnsupportedNodes::add(const NodeDef& node, std::string_view reason) {
  // A node is tried once for each answer to a question about a list's length, and may fail in other words each time.
  if (!listed_.insert(&node).second) return;
  const std::string op = quote(node.domain.empty() ? node.op : text("{}::{}", node.domain, node.op));
  nodes_by_fault_[text("{}: {}", op, reason)].insert(quote(node.name));
}

void UnsupportedNodes::add_if_unknown(const NodeDef& node) {
  std::vector<const NodeDef*> pending = {&node};
  while (!pending.empty()) {
    const NodeDef& next = *pending.back();
    pending.pop_back();
    std::vector<const GraphDef*> graphs = subgraphs_of(next);
    if (const FunctionDef* function = find_function(*model_, next)) {
      if (searched_.insert(function).second) graphs.push_back(&function->body);
    } else if (find_operator(next) == nullptr && !is_plugin(next)) {
      add(next, "unknown operator");
    }
    for (const GraphDef* graph : graphs) {
      for (const NodeDef& inner : graph->nodes) pending.push_back(&inner);
    }
  }
}

void UnsupportedNodes::report() const {
  std::size_t count = 0;
  std::string lines;
  for (const auto& [fault, nodes] : nodes_by_fault_) {
    count += nodes.size();
    lines += text("\n  {}, in node{} {}", fault, nodes.size() == 1 ? "" : "s", join(nodes, ", "));
  }
  throw Error(Code::kUnsupported,
              text("{} not supported:{}", count == 1 ? "1 node is" : text("{} nodes are", count), lines))
      .add_note("a plugin can supply an operator, and --output-tensor ends the model before one");
}

}  // namespace temper::onnx
