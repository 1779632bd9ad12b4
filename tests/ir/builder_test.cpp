#include "ir/builder.h"

#include <gmock/gmock.h>

#include "ir/rebuild.h"
#include "ir/reference/evaluate.h"
#include "ir/text.h"
#include "support/tensors.h"
#include "testing/errors.h"

namespace temper {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

TEST(Builder, ShapeArithmeticDissolves) {
  Builder b;
  const Dim n = Dim::symbol("n");
  const Value shape = b.dims({n, 3, 8});
  const Value doubled = b.unsqueeze(b.take(shape, b.dim(0), 0) * 2, {0});
  const Value wanted = b.concat({doubled, b.ints({-1})}, 0);
  EXPECT_EQ(b.to_dims(b.select(b.equal(wanted, -1), 12, wanted)), (Shape{n * 2, 12}));
}

TEST(Builder, ASizeFromDataBecomesOneSymbolAndKeepsItsKnownNeighbours) {
  Builder b;
  const Value sizes = b.concat({b.ints({5}), b.input("k", {DType::kI64, {1}})}, 0);
  const Shape shape = b.to_dims(sizes);
  EXPECT_EQ(shape[0], 5);
  EXPECT_EQ(b.to_dims(sizes), shape);
  b.output("y", b.full(shape, 1, DType::kF32));
  const Graph graph = remove_dead_nodes(b.finish());
  EXPECT_EQ(evaluate_graph(graph, {tensor_of_ints(DType::kI64, {1}, {7})})[0].shape(), (Ints{5, 7}));
}

TEST(Builder, DynamicSizesBroadcastOrFailWhenBound) {
  Builder b;
  b.set_layers({"sum"});
  const Value x = b.input("x", {DType::kI64, {Dim::symbol("n")}});
  b.output("z", x + b.input("y", {DType::kI64, {Dim::symbol("m")}}));
  const Graph graph = b.finish();
  const auto list = [](const Ints& values) { return tensor_of_ints(DType::kI64, {std::ssize(values)}, values); };
  EXPECT_EQ(to_ints(evaluate_graph(graph, {list({10}), list({1, 2})})[0]), (Ints{11, 12}));
  EXPECT_EQ(to_ints(evaluate_graph(graph, {list({10}), list({})})[0]), Ints{});
  EXPECT_THAT(error_of([&] { evaluate_graph(graph, {list({1, 2, 3}), list({1, 2})}); }),
              HasSubstr("node \"sum\": the shapes [n] and [m] do not broadcast: 3 against 2"));
}

TEST(Builder, ACheckOutlivesASizeThatOnlyItsMessageShows) {
  Builder b;
  const Value x = b.input("x", {DType::kI64, {Dim::symbol("n")}});
  const Dim unused = b.to_dims(b.input("k", {DType::kI64, {1}}))[0];
  b.require_equal(x.dim(0) + unused, unused + 3, "{} is not {}");
  b.output("y", b.reshape(x, {3}));
  const Graph graph = remove_dead_nodes(b.finish());
  ASSERT_EQ(graph.checks.size(), 1);
  EXPECT_THAT(error_of([&] { graph.checks[0].enforce({{"n", 2}}); }), HasSubstr("$0+2 is not $0+3"));
}

TEST(Builder, AFalseRequirementNamesBothSizes) {
  EXPECT_THAT(error_of([] { parse_graph("x: f32[1,8,8,224]; w: f32[32,3,3,3]; return conv(x, w)"); }),
              HasSubstr("the input has 224 channels, but the weights with group=1 need 3"));
}

TEST(Builder, BranchesCaptureAndMayDifferInSize) {
  Builder b;
  const Value x = b.input("x", {DType::kI64, {2}});
  const auto then_branch = b.subgraph();
  const auto else_branch = b.subgraph();
  then_branch->output("y", then_branch->concat({x, x}, 0));
  else_branch->output("y", x);
  b.output("y", b.add_if(b.input("c", {DType::kBool, {}}), *then_branch, *else_branch)[0]);
  const Graph graph = b.finish();
  verify(graph);
  const Tensor values = tensor_of_ints(DType::kI64, {2}, {4, 5});
  EXPECT_EQ(to_ints(evaluate_graph(graph, {values, tensor_of_ints(DType::kBool, {}, {1})})[0]), (Ints{4, 5, 4, 5}));
  EXPECT_EQ(to_ints(evaluate_graph(graph, {values, tensor_of_ints(DType::kBool, {}, {0})})[0]), (Ints{4, 5}));
}

// The evaluator has loops of its own for these, so it is an independent check of their definitions.
TEST(Composites, ExpandToWhatTheEvaluatorComputes) {
  for (const char* source : {
           "x: f32[2,1,3,5]; w: f32[1,4,6,5]; return matmul(x, w)",
           "x: f32[2,7,6,4]; w: f32[6,3,2,2]; return conv(x, w, groups=2, strides=[2,1], dilations=[1,2], "
           "pads_before=[1,0], pads_after=[2,-1])",
           "x: f32[1,4,3,4]; w: f32[6,3,2,2]; return conv_transpose(x, w, groups=2, strides=[3,2], dilations=[2,1], "
           "pads_before=[1,-2], pads_after=[-2,0])",
           "x: f32[1,7,3]; return pool(x, kind=max, kernel=[3], strides=[2], pads_before=[1], pads_after=[1])",
           "x: f32[1,7,3]; return pool(x, kind=average, kernel=[3], dilations=[2], pads_before=[1], pads_after=[1])",
       }) {
    const Graph graph = parse_graph(source);
    Tensors inputs;
    for (const TensorType& type : graph.input_types())
      inputs.push_back(random_tensor(type.dtype, *static_sizes(type.shape), inputs.size()));
    const Graph expanded = expand_composites(graph, [](const Op&, const Types&) { return true; });
    verify(expanded);
    EXPECT_LT(relative_error(evaluate_graph(expanded, inputs)[0], evaluate_graph(graph, inputs)[0]), 1e-6) << source;
  }
}

TEST(SubstituteSymbols, FixesSizesThroughout) {
  const Graph graph = parse_graph("x: f32[n,6]; return reshape(x, shape=[2*n,3])");
  EXPECT_EQ(substitute_symbols(graph, [](const Atom&) { return Dim(4); }).output_types()[0].str(), "f32[8,3]");
}

}  // namespace
}  // namespace temper
