#include "import/network/inference.h"

#include "import/layers/plugins.h"
#include "import/onnx/element_code.h"
#include "import/onnx/operators.h"
#include "import/onnx/plugins.h"
#include "import/onnx/scope.h"

namespace temper {

TypeInference::TypeInference(int64_t opset) {
  if (opset < 1 || opset > onnx::kNewestOpset)
    fail(Code::kInvalidArgument, "the opset is {}, but must be from 1 to {}", opset, onnx::kNewestOpset);
  for (const onnx::Family& family : onnx::families()) model_.opsets.emplace(family.domain, 1);
  model_.opsets[""] = opset;
}

void TypeInference::add_functions(const std::map<onnx::FunctionKey, onnx::FunctionDef>& functions) {
  for (const auto& [key, function] : functions) model_.functions.try_emplace(key, function);
}

onnx::Item TypeInference::input(const onnx::PortDef& port) {
  const Shape shape = resolve_input_shapes({{port.name, port.type.shape}}, {}).front();
  return scratch_.input(port.name, {onnx::dtype_of(port.type.element_code), shape});
}

onnx::Item TypeInference::weight(const Tensor& value) {
  // Floats decide shapes only as scalars or as an entry or two for each axis. Folding any others would be wasted.
  constexpr int64_t kMostShapingFloats = 32;
  if (is_float(value.dtype()) && value.element_count() > kMostShapingFloats) return scratch_.input("", type_of(value));
  return scratch_.constant(value);
}

onnx::Items TypeInference::results(const onnx::NodeDef& node,
                                   const std::function<onnx::Item(const std::string&)>& find) {
  if (!node.embedded && !is_implemented(node) && onnx::find_function(model_, node) == nullptr) {
    throw Error(Code::kUnsupported, "there is no such operator or plugin")
        .add_place(onnx::describe(node))
        .add_note("a plugin must be loaded before its layer is added");
  }
  onnx::GraphDef alone{.nodes = {node}};
  for (const std::string& name : node.outputs)
    if (!name.empty()) alone.outputs.push_back({name});
  onnx::Items operands;
  const onnx::Schedule schedule = onnx::make_schedule(alone, alone.outputs);
  for (const auto& [name, reader] : schedule.last_reader) {
    alone.inputs.push_back({name});
    operands.push_back(find(name));
  }

  onnx::ModelImport state{&model_, onnx::UnsupportedNodes(model_), Unread()};
  onnx::Items items;
  state.unread.report_after([&] {
    try {
      items = onnx::Scope(state, model_.opsets, scratch_).import_graph(alone, operands, alone.outputs);
    } catch (const onnx::NeedsUnsupportedNode&) {
      state.unsupported.report();
    }
  });
  return items;
}

onnx::NodeDef node_of_operator(const std::string& op) {
  constexpr std::string_view kSeparator = "::";
  const size_t split = op.rfind(kSeparator);
  if (split == std::string::npos || has_plugin(op)) return {.op = op};
  const std::string domain = op.substr(0, split);
  return {.domain = domain == "ai.onnx" ? "" : domain, .op = op.substr(split + kSeparator.size())};
}

bool is_implemented(const onnx::NodeDef& node) { return onnx::find_operator(node) != nullptr || onnx::is_plugin(node); }

onnx::TypeDef declared_type(const onnx::Item& item) {
  const DType dtype = item.sequence ? item.sequence->element_type().dtype : item.tensor.dtype();
  onnx::TypeDef type{.element_code = item.has_strings ? onnx::kStringCode : onnx::element_code(dtype),
                     .is_sequence = item.sequence.has_value(),
                     .is_optional = static_cast<bool>(item.present)};
  if (item.sequence || item.rank) return type;
  type.shape.emplace();
  for (const Dim& size : item.tensor.shape()) type.shape->push_back({size.constant().value_or(-1)});
  if (item.has_strings) type.shape->pop_back();
  return type;
}

}  // namespace temper
