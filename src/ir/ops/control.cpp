#include "ir/ops/control.h"

#include "ir/graph.h"
#include "ir/ops/plugin_call.h"
#include "ir/ops/rules.h"
#include "ir/ops/run_count.h"
#include "ir/ops/step.h"

namespace temper {
namespace {

const Graph& require_graph(const GraphRef& graph, int input_count, int output_count, std::string_view what) {
  if (!graph) fail(Code::kInvalidModel, "{} is missing", what);
  if (count_of(graph->inputs) != input_count || count_of(graph->outputs) != output_count)
    fail(Code::kInvalidModel, "{} has {} inputs and {} outputs, but must have {} and {}", what, graph->inputs.size(),
         graph->outputs.size(), input_count, output_count);
  return *graph;
}

/// Sizes that cross into or out of a subgraph are compared while it runs, as its symbols are only known then.
void require_alike(const TensorType& x, const TensorType& expected, std::string_view what) {
  if (x.dtype != expected.dtype || x.rank() != expected.rank())
    fail(Code::kInvalidModel, "{} is {}, but must be {}", what, x, expected);
}

}  // namespace

Types ReadDim::infer(Inference& in) const {
  in.require_inputs(1, 1);
  require_scalar(in.input(0), DType::kI64, "a size");
  if (symbol.as_symbol() == nullptr) fail(Code::kInvalidModel, "{} is not a symbol", symbol);
  return {in.input(0)};
}

Types If::infer(Inference& in) const {
  require_scalar(in.input(0), DType::kBool, "the condition");
  for (const GraphRef* reference : {&then_branch, &else_branch}) {
    const Graph& branch = require_graph(*reference, in.input_count() - 1, count_of(results), "a branch");
    for (int i = 1; i < in.input_count(); ++i)
      require_alike(in.input(i), branch.type(branch.inputs[i - 1].value), "an input of a branch");
    for (int i = 0; i < count_of(results); ++i)
      require_alike(branch.type(branch.outputs[i].value), results[i], "an output of a branch");
  }
  return results;
}

Types Loop::infer(Inference& in) const {
  require_scalar(in.input(0), DType::kI64, "the trip count");
  require_scalar(in.input(1), DType::kBool, "the condition");
  if (state_count < 0 || state_count > in.input_count() - 2 || state_count > count_of(results))
    fail(Code::kInvalidModel, "a loop with {} inputs and {} results cannot have {} states", in.input_count(),
         results.size(), state_count);
  const Graph& graph = require_graph(body, in.input_count() - 1, count_of(results) + 1, "the body");
  const Types takes = graph.input_types();
  const Types gives = graph.output_types();
  require_scalar(takes[0], DType::kI64, "the trip number");
  require_scalar(gives[0], DType::kBool, "the condition of the body");
  for (int i = 2; i < in.input_count(); ++i) require_alike(in.input(i), takes[i - 1], "an input of the body");
  for (int i = 0; i < count_of(results); ++i) {
    TensorType given = gives[i + 1];
    if (i < state_count) {
      require_alike(given, takes[i + 1], "the next state");
    } else {
      given.shape.insert(given.shape.begin(), 0);
    }
    require_alike(given, results[i], "an output of the body");
  }
  return results;
}

Types PluginCall::infer(Inference& /*in*/) const {
  if (results.empty()) fail(Code::kInvalidModel, "a plugin must have at least one output");
  for (const TensorType& result : results)
    for (const Dim& size : result.shape)
      if (provably(less(size, 0))) fail(Code::kInvalidModel, "an output is {}, with a negative size", result);
  return results;
}

Types RunCount::infer(Inference& in) const {
  in.require_inputs(0, 0);
  return {{DType::kI64, {}}};
}

Types Step::infer(Inference& in) const {
  const Graph& graph = require_graph(body, in.input_count(), body ? count_of(body->outputs) : 0, "the body");
  const Types takes = graph.input_types();
  for (int i = 0; i < in.input_count(); ++i) require_same_type(in, in.input(i), takes[i], "an input of the step");
  Types results = graph.output_types();
  if (!output_strides.empty() && (results.size() != 1 || results[0].rank() != count_of(output_strides)))
    fail(Code::kInvalidModel, "the strides {} do not fit the step's outputs", bracketed(output_strides));
  return results;
}

}  // namespace temper
