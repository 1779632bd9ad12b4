#include "ir/ops.h"
#include "ir/reference/evaluate.h"

namespace temper {
namespace {

bool is_bound(const Dim& dim, const Bindings& bindings) {
  bool result = true;
  dim.for_each_symbol([&](const Atom& symbol) { result = result && bindings.contains(symbol.name); });
  return result;
}

bool fits(const Tensor& tensor, const TensorType& type, const Bindings& bindings) {
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Dim& dim = type.dim(axis);
    const int64_t size = tensor.shape()[axis];
    if (size < dim.bounds().min || size > dim.bounds().max) return false;
    if (is_bound(dim, bindings) && dim.evaluate(bindings) != size) return false;
  }
  return tensor.dtype() == type.dtype;
}

void bind_inputs(const Graph& graph, const Tensors& inputs, Bindings& bindings) {
  if (inputs.size() != graph.inputs.size()) {
    fail(Code::kInvalidArgument, "the graph takes {} inputs, but got {}", graph.inputs.size(), inputs.size());
  }
  const Types types = graph.input_types();
  const auto require = [&](size_t i, bool holds) {
    if (holds) return;
    fail(Code::kInvalidArgument, "input {} is {}, but must be {}", quote(graph.inputs[i].name), type_of(inputs[i]),
         types[i]);
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(i, inputs[i].rank() == types[i].rank());
    bind_symbols(types[i].shape, inputs[i].shape(), bindings);
  }
  for (size_t i = 0; i < inputs.size(); ++i) require(i, fits(inputs[i], types[i], bindings));
}

/// Enforces and removes the checks whose symbols have values by now.
void enforce_ready(std::vector<const ShapeCheck*>& pending, const Bindings& bindings) {
  std::erase_if(pending, [&](const ShapeCheck* check) {
    if (!is_bound(check->must_be_zero, bindings)) return false;
    check->enforce(bindings);
    return true;
  });
}

}  // namespace

Tensors evaluate_graph(const Graph& graph, const Tensors& inputs, Bindings bindings, const NodeObserver& observe) {
  bind_inputs(graph, inputs, bindings);
  std::vector<const ShapeCheck*> pending;
  for (const ShapeCheck& check : graph.checks) pending.push_back(&check);
  enforce_ready(pending, bindings);

  Tensors values(graph.values.size());
  std::vector<int> uses_left = use_counts(graph);
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i].value] = inputs[i].dense();
  for (const Node& node : graph.nodes) {
    Tensors operands;
    for (const ValueId input : node.inputs) {
      operands.push_back(values[input]);
      if (--uses_left[input] == 0) values[input] = {};
    }
    Types types;
    for (const ValueId output : node.outputs) types.push_back(graph.type(output));
    const size_t bound_before = bindings.size();
    const Tensors results = at_place(
        [&] { return node.layers.empty() ? std::string(node.op.name()) : "layer " + quote(node.layers.front()); },
        [&] { return evaluate_op(node.op, operands, types, bindings); });
    if (bindings.size() != bound_before) enforce_ready(pending, bindings);
    if (observe) observe(node, results);
    for (size_t i = 0; i < results.size(); ++i) {
      if (uses_left[node.outputs[i]] > 0) values[node.outputs[i]] = results[i];
    }
  }

  Tensors outputs;
  for (const Port& port : graph.outputs) outputs.push_back(values[port.value]);
  return outputs;
}

}  // namespace temper
