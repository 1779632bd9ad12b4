#include "loop/check_fusion.h"

#include <gtest/gtest.h>

#include <cstring>
#include <map>
#include <set>

#include "ir/ops/partial_concat.h"
#include "ir/text.h"
#include "loop/concat_buffers.h"
#include "loop/fusion.h"
#include "loop/interpreter.h"
#include "random_graph/random_graph.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

Tensor strided(const Tensor& memory, DType dtype, const Ints& shape, const Ints& strides, int64_t offset) {
  if (checked_product(shape) == 0) return Tensor::empty(dtype, shape);
  int64_t last = offset;
  for (int axis = 0; axis < count_of(shape); ++axis) last += (shape[axis] - 1) * strides[axis];
  TEMPER_CHECK(offset >= 0 && last < memory.element_count());
  char* start = static_cast<char*>(memory.data()) + offset * dtype_size_bytes(dtype);
  return Tensor::view(dtype, shape, start, {}, strides, memory.owner()).dense();
}

// One step, on the inputs that the reference gave it.
class StepCheck {
 public:
  StepCheck(const Graph& graph, const Node& node, Tensors inputs, Tensors expected, const Bindings& bindings)
      : problem_(describe_step(graph, node)),
        strides_(node.op.as<Step>()->output_strides),
        inputs_(std::move(inputs)),
        expected_(std::move(expected)),
        bindings_(bindings),
        tolerance_(tolerance_for(*problem_.body)) {}

  void run() {
    SCOPED_TRACE(print_graph(*problem_.body));
    if (std::all_of(expected_.begin(), expected_.end(), [](const Tensor& t) { return t.element_count() == 0; })) return;
    if (problem_.program) check_program(*problem_.program, inputs_);
    if (const auto* matmul = problem_.as<MatMulProblem>()) {
      check_epilogue(matmul->epilogue, evaluate(MatMul{}, {matmul->x, matmul->w}));
    } else if (const auto* conv = problem_.as<ConvProblem>()) {
      const Op op =
          conv->is_transposed ? Op(ConvTranspose{conv->window, conv->groups}) : Op(Conv{conv->window, conv->groups});
      check_epilogue(conv->epilogue, evaluate(op, {conv->x, conv->w}));
    } else if (const auto* attention = problem_.as<AttentionProblem>()) {
      std::vector<View> views = {attention->q, attention->k, attention->v};
      if (attention->mask) views.push_back(*attention->mask);
      if (attention->keep) views.push_back(*attention->keep);
      EXPECT_TRUE(is_close(evaluate(attention->op, views), expected_[0], tolerance_));
    }
  }

 private:
  Tensor evaluate(const Op& op, const std::vector<View>& views) {
    Tensors operands;
    Types types;
    for (const View& view : views) {
      operands.push_back(strided(inputs_.at(view.input), view.dtype, temper::evaluate(view.shape, bindings_),
                                 temper::evaluate(view.strides, bindings_), view.offset.evaluate(bindings_)));
      types.push_back(type_of(operands.back()));
    }
    std::vector<ShapeCheck> checks;
    Inference inference(types, checks);
    return evaluate_op(op, operands, op.infer(inference), bindings_).at(0);
  }

  void check_epilogue(const Epilogue& epilogue, const Tensor& product) {
    ASSERT_EQ(epilogue.program.parallel.size(), 3);
    EXPECT_EQ(epilogue.program.parallel[2].extent.evaluate(bindings_), product.shape().back());
    if (problem_.as<MatMulProblem>() != nullptr) {
      EXPECT_EQ(epilogue.program.parallel[1].extent.evaluate(bindings_), product.shape()[product.rank() - 2]);
    }
    check_program(epilogue.program, inputs_, product);
    Tensors inputs = inputs_;
    inputs.push_back(product);
    check_program(epilogue.as_separate_pass(product.dtype()), inputs);
  }

  void check_program(const loop::Program& program, const Tensors& inputs, const Tensor& product = {}) {
    Bindings parameters;
    for (const Dim& symbol : loop::free_symbols(program))
      parameters[symbol.as_symbol()->name] = symbol.evaluate(bindings_);
    SCOPED_TRACE(program.str());
    check_outputs(interpret(program, inputs, parameters, product));
    if (parameters.empty()) return;
    const loop::Program special = loop::specialise(program, parameters);
    SCOPED_TRACE(special.str());
    check_outputs(interpret(special, inputs, {}, product));
  }

  void check_outputs(const ProgramRun& run) {
    for (int output = 0; output < count_of(expected_); ++output) {
      const Tensor& expected = expected_[output];
      const Ints strides = strides_.empty() ? dense_strides(expected.shape()) : temper::evaluate(strides_, bindings_);
      EXPECT_EQ(run.stored.at(output), expected.element_count());
      EXPECT_TRUE(
          is_close(strided(run.outputs[output], expected.dtype(), expected.shape(), strides, 0), expected, tolerance_))
          << "output " << output;
    }
  }

  Problem problem_;
  Shape strides_;
  Tensors inputs_;
  Tensors expected_;
  Bindings bindings_;
  double tolerance_;
};

void expect_parts_in_their_places(const Graph& graph) {
  std::map<ValueId, std::pair<Dim, Dim>> places;  // The start of a part along the last axis, and the whole's length.
  for (const bool is_whole : {true, false}) {
    for (const Node& node : graph.nodes) {
      if (is_whole ? !node.op.is<Concat>() : !node.op.is<PartialConcat>()) continue;
      std::pair<Dim, Dim> place(is_whole ? 0 : node.op.as<PartialConcat>()->start,
                                graph.type(node.outputs[0]).shape.back());
      for (const ValueId part : node.inputs) {
        EXPECT_TRUE(is_whole ? places.emplace(part, place).second : places.contains(part) && places.at(part) == place);
        place.first += graph.type(part).shape.back();
      }
    }
  }
}

void expect_promised_form(const Graph& graph) {
  expect_parts_in_their_places(graph);
  const std::vector<int> uses = use_counts(graph);
  const std::vector<int> partial_uses = loop::partial_concat_uses(graph);
  for (const Node& node : graph.nodes) {
    const Op& op = node.op;
    EXPECT_TRUE(op.is<Step>() || op.is<Constant>() || op.is<Reshape>() || op.is<Concat>() || op.is<PartialConcat>() ||
                op.is<ReadDim>() || op.is<If>() || op.is<Loop>());
    for (const ValueId input : node.inputs) {
      const Step* step = graph.producer(input) != nullptr ? graph.producer(input)->op.as<Step>() : nullptr;
      const bool is_in_place = step != nullptr && !step->output_strides.empty();
      EXPECT_EQ(is_in_place, op.is<Concat>() || op.is<PartialConcat>());
      EXPECT_TRUE(!is_in_place || (uses[input] - partial_uses[input] == 1 && step->body->outputs.size() == 1));
    }
  }
  std::set<ValueId> memories;
  for (const Port& output : graph.outputs) {
    ValueId base = output.value;
    while (graph.producer(base) != nullptr && graph.producer(base)->op.is<Reshape>())
      base = graph.producer(base)->inputs[0];
    EXPECT_TRUE(graph.producer(base) != nullptr && graph.constant(base) == nullptr && memories.insert(base).second);
  }
}

}  // namespace

Graph fuse_all(const Graph& graph) {
  return fuse(graph, {.keeps_attention = [](const Attention&, const Types&) { return true; }});
}

void expect_faithful(const Graph& graph, const Graph& fused, const Tensors& inputs) {
  verify(fused);
  expect_promised_form(fused);
  ASSERT_EQ(fused.output_types(), graph.output_types());

  Bindings bindings;
  Tensors values(fused.values.size());
  for (int input = 0; input < count_of(inputs); ++input) {
    values[fused.inputs[input].value] = inputs[input];
    bind_symbols(fused.type(fused.inputs[input].value).shape, inputs[input].shape(), bindings);
  }
  for (const Node& node : fused.nodes) {
    Tensors operands;
    Types types;
    for (const ValueId input : node.inputs) operands.push_back(values[input]);
    for (const ValueId output : node.outputs) types.push_back(fused.type(output));
    const Tensors results = evaluate_op(node.op, operands, types, bindings);
    if (node.op.is<Step>()) {
      EXPECT_NO_THROW(StepCheck(fused, node, operands, results, bindings).run())
          << print_graph(*node.op.as<Step>()->body);
    }
    for (int output = 0; output < count_of(results); ++output) values[node.outputs[output]] = results[output];
  }

  const Tensors expected = evaluate_graph(graph, inputs);
  for (int output = 0; output < count_of(expected); ++output) {
    EXPECT_TRUE(is_close(values[fused.outputs[output].value], expected[output], tolerance_for(graph)))
        << "output " << output;
  }
}

const Problem& Fused::step() const {
  if (steps.size() != 1) fail(Code::kInternal, "expected one step, but got\n{}", print_graph(graph));
  return steps[0];
}

std::string Fused::kinds() const {
  std::vector<std::string_view> names;
  for (const Problem& problem : steps) names.push_back(problem.kind());
  return join(names, " ");
}

Fused fuse_and_check(std::string_view graph_text, const std::vector<Bindings>& sizes) {
  const Graph graph = parse_graph(graph_text);
  Fused fused{fuse_all(graph)};
  for (const Node& node : fused.graph.nodes) {
    if (node.op.is<Step>()) fused.steps.push_back(describe_step(fused.graph, node));
  }
  for (const Bindings& bindings : sizes) expect_faithful(graph, fused.graph, random_inputs(graph, bindings, 1));
  return fused;
}

}  // namespace temper::testing
