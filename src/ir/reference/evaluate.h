// The reference evaluator: the constant folder, and the oracle of the tests. It is plain on purpose, and shares no
// lowering with the back ends. Floats are computed in double and rounded to their type after each node.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace temper {

using Tensors = std::vector<Tensor>;

/// Runs one operator on dense host tensors. `results` are its inferred types; symbols that it defines are added to
/// `bindings`. Results may share memory with inputs.
Tensors evaluate_op(const Op& op, const Tensors& inputs, const Types& results, Bindings& bindings);

using NodeObserver = std::function<void(const Node& node, const Tensors& results)>;

/// Binds the symbols of the inputs on top of `bindings`, enforces the checks, and runs every node.
Tensors evaluate_graph(const Graph& graph, const Tensors& inputs, Bindings bindings = {},
                       const NodeObserver& observe = {});

}  // namespace temper
