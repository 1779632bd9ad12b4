#include "analysis/independence.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "analysis/axis_flow.h"
#include "ir/builder.h"
#include "ir/reference/evaluate.h"
#include "ir/text.h"
#include "random_graph/random_graph.h"
#include "support/tensors.h"

namespace temper {
namespace {

using ::testing::HasSubstr;
using namespace testing;

Graph graph_of(std::string_view source) {
  return parse_graph(source,
                     [](int64_t seed, DType dtype, const Ints& shape) { return random_tensor(dtype, shape, seed); });
}

Tensors inputs_at(const Graph& graph, const Bindings& sizes) {
  Tensors inputs;
  for (const TensorType& type : graph.input_types())
    inputs.push_back(random_tensor(type.dtype, evaluate(type.shape, sizes), inputs.size(), -1, 2));
  return inputs;
}

/// A view of the corner of a tensor, from a place on its first axis.
Tensor corner(const Tensor& whole, const Ints& shape, int64_t first = 0) {
  const Ints strides = whole.strides_elements();
  char* const start = static_cast<char*>(whole.data()) + first * strides[0] * dtype_size_bytes(whole.dtype());
  return Tensor::view(whole.dtype(), shape, start, {}, strides, whole.owner());
}

Tensor item_of(const Tensor& batch, int64_t item, int64_t count) {
  Ints shape = batch.shape();
  shape[0] /= count;
  return corner(batch, shape, item * shape[0]).dense();
}

/// Whether running shows the items to be independent. It keeps the lists below honest.
bool items_agree(const Graph& graph, double tolerance = 1e-5) {
  constexpr int64_t kCount = 3;
  const Tensors inputs = inputs_at(graph, {{"n", kCount}, {"m", kCount}, {"len", 4}, {"s", 2}});
  const Tensor together = evaluate_graph(graph, inputs)[0];
  for (int64_t item = 0; item < kCount; ++item) {
    Tensors own;
    for (const Tensor& input : inputs) own.push_back(item_of(input, item, kCount));
    if (!is_close(item_of(together, item, kCount), evaluate_graph(graph, own)[0], tolerance)) return false;
  }
  return true;
}

/// The same for padding the inputs to those sizes.
bool padded_agrees(const Graph& graph, const Tensors& inputs, Bindings sizes, double tolerance) {
  Tensors padded;
  for (const Tensor& input : inputs) {
    Reindex pad{to_shape(evaluate(graph.input_types()[padded.size()].shape, sizes))};
    for (int axis = 0; axis < input.rank(); ++axis) pad.index.push_back(Reindex::position(axis));
    padded.push_back(
        evaluate_op(pad, {input, Tensor::zeros(input.dtype(), {})}, {{input.dtype(), pad.shape}}, sizes)[0]);
  }
  const Tensor expected = evaluate_graph(graph, inputs)[0];
  const Tensor actual = corner(evaluate_graph(graph, padded)[0], expected.shape()).dense();
  return static_cast<bool>(is_close(actual, expected, tolerance));
}

bool padded_agrees(const Graph& graph) {
  return padded_agrees(graph, {random_tensor(DType::kF32, {2, 4, 2}, 0, -2, -1)}, {{"n", 2}, {"len", 6}}, 1e-5);
}

Graph of_sequences(std::string_view rest) { return graph_of(text("x: f32[n,len,2]; {}", rest)); }

// NOLINTBEGIN(bugprone-suspicious-missing-comma): the longer graphs take two lines.
TEST(ObstacleToBatching, IsNoneWhereEachItemGoesItsOwnWay) {
  for (const char* rest : {
           "return softmax(matmul(x, f32[5,2]#1), axis=1)",
           "return pool(conv(x, f32[3,2,2]#1), kernel=[2])",
           "return matmul(x, x)",
           "return sub(x, reduce(x, combine=max, axes=[1,2]))",
           "return reshape(matmul(reshape(x, shape=[n*len,2]), f32[3,2]#1), shape=[n,len,3])",
           "return reshape(x, shape=[n*len,2])",
           "return transpose(reshape(transpose(x, order=[1,0,2]), shape=[4,n,2]), order=[1,0,2])",
           "h = reshape(x, shape=[n,len,1,2]); keep = less(reshape(reduce(x, axes=[2]), shape=[n,1,1,len]), 0);"
           "return attention(h, h, h, f32[1,1,1,1]#1, keep)",
           // The batch is the inner part of a merged axis, as in layers that put the sequence first.
           "t = reshape(transpose(x, order=[1,0,2]), shape=[len*n,2]);"
           "return transpose(reshape(layer_norm(t, axes=[1]), shape=[len,n,2]), order=[1,0,2])",
           "h = reshape(transpose(x, order=[0,2,1]), shape=[2*n,len,1,1]);"
           "return reshape(attention(h, h, h, causal=true), shape=[n,2*len])",
           "first = reshape(reduce(x, axes=[1]), shape=[n,2]);"
           "t = recurrence(transpose(x, order=[1,0,2]), f32[2,2]#1, f32[2]#2, first, cell=tanh);"
           "return transpose(t, order=[1,0,2])",
           "return concat(broadcast(f32[1,1,2]#1, shape=[n,1,2]), x, axis=1)",
           "return reindex(x, shape=[2*n,len], index=[floordiv(@0,2),len-1-@1,mod(@0,2)])",
           "return add(reshape(x, shape=[2*n,len]), reindex(f32[2]#1, shape=[2*n,len], index=[mod(@0,2)]))",
           "return mul(x, cast(dims(values=[len]), to=f32))",
           "y: f32[m,len,2]; return add(x, y)",
           "i: i64[n,1]; return gather(x, iota(shape=[n,1]), i, shape=[n,2], from=[-1,-1,1])",
           "at = add(mul(iota(shape=[n,len]), dims(values=[2*len])), iota(shape=[n,len], axis=1));"
           "return gather(reshape(x, shape=[2*n*len]), at, shape=[n,len], from=[-1])",
           "i: i64[n,1,1]; return scatter(x, reduce(x, axes=[1]), i, from=[0,-1,2])",
           "return loop(i64[]{3}, true, x, state_count=1, results=[f32[n,len,2]], body={"
           "  trip: i64[]; s: f32[n,len,2]; return true, scan(s, axis=1) })",
       }) {
    SCOPED_TRACE(rest);
    const Graph graph = of_sequences(rest);
    EXPECT_EQ(obstacle_to_batching(graph).value_or(""), "");
    EXPECT_TRUE(items_agree(graph));
  }
}

TEST(ObstacleToBatching, IsFoundWhereAnItemCanTellItsCompany) {
  for (const char* rest : {
           "return recurrence(x, f32[2,2]#1, f32[2]#2, broadcast(f32[1,2]#3, shape=[len,2]), cell=tanh)",
           "return div(x, reduce(abs(x), combine=max, axes=[0,1,2]))",
           "return softmax(x, axis=0)",
           "return scan(x, axis=0)",
           "return mul(x, cast(dims(values=[n]), to=f32))",
           "return add(x, cast(iota(shape=[n,1,1]), to=f32))",
           "return add(x, slice(f32[9,1,1]#1, shape=[n,1,1], starts=[0,0,0], steps=[1,1,1]))",
           "return gather(f32[9,2]#1, shape=[n,2], from=[0,1])",
           "return reindex(x, shape=[n,len,2], index=[n-1-@0,@1,@2])",
           "return reindex(x, shape=[n,len,2], index=[0,@1,@2])",
           "return reindex(x, 0, shape=[n,len,2], index=[@0-1,@1,@2])",
           "return reindex(x, shape=[n,len], index=[@0,@1,mod(@0,2)])",
           "return concat(x, x)",
           "return reshape(transpose(x, order=[1,0,2]), shape=[n,len,2])",
           "return reshape(softmax(reshape(x, shape=[2,n*len]), axis=0), shape=[n,len,2])",
           "return add(reshape(x, shape=[n*len,2]), reshape(transpose(x, order=[1,0,2]), shape=[n*len,2]))",
           "f = reshape(x, shape=[n,2*len]); return matmul(matmul(f, f), transpose(f, order=[1,0]))",
           "h = reshape(x, shape=[1,n,1,2*len]); return reshape(attention(h, h, h), shape=[n,2*len])",
           "i: i64[n,1,1]; return gather(x, i, shape=[n,len,2], from=[-1,1,2])",
           "at = add(iota(shape=[n,len]), iota(shape=[n,len], axis=1));"
           "return gather(reshape(x, shape=[2*n*len]), at, shape=[n,len], from=[-1])",
           "return scatter(x, f32[1,1,2]#1, i64[]{0}, from=[-1,1,2])",
           "return loop(dims(values=[n]), true, x, state_count=1, results=[f32[n,len,2]], body={"
           "  trip: i64[]; s: f32[n,len,2]; return true, mul(s, 2) })",
           "return loop(i64[]{2}, true, x, state_count=1, results=[f32[n,len,2]], body={"
           "  trip: i64[]; s: f32[n,len,2]; return true, scan(s, axis=0) })",
       }) {
    SCOPED_TRACE(rest);
    const Graph graph = of_sequences(rest);
    EXPECT_TRUE(obstacle_to_batching(graph));
    EXPECT_FALSE(items_agree(graph));
  }
}
// NOLINTEND(bugprone-suspicious-missing-comma)

TEST(ObstacleToBatching, SaysWhatItIs) {
  const auto obstacle = [](std::string_view source) { return obstacle_to_batching(graph_of(source)).value_or(""); };
  EXPECT_EQ(obstacle(R"(x: f32[n]; y = softmax(x) from ["head"]; return y)"),
            R"(the softmax of layer "head": it may mix the items of a batch)");
  EXPECT_THAT(obstacle("x: f32[n]; return add(x, cast(run_count(), to=f32))"), HasSubstr("random numbers"));
  EXPECT_THAT(obstacle("x: f32[n]; k: f32[]; return mul(x, k)"), HasSubstr(R"(input "k" has no open first axis)"));
  EXPECT_THAT(obstacle("x: f32[n,2]; return transpose(x, order=[1,0])"), HasSubstr("on its first axis"));
  EXPECT_THAT(obstacle("x: f32[n,n]; return x"), HasSubstr("[n,n] does not have one part for each item"));
}

TEST(ObstacleToPadding, IsNoneWhereNoTruePlaceReadsAPaddedOne) {
  for (const char* rest : {
           "return softmax(matmul(x, f32[5,2]#1), axis=2)",
           "return reshape(exp(matmul(reshape(x, shape=[n*len,2]), f32[3,2]#1)), shape=[n,len,3])",
           "return reduce(mul(x, tanh(x)), axes=[1])",
           "return scan(exp(x), axis=1)",
           "return recurrence(transpose(x, order=[1,0,2]), f32[2,2]#1, f32[2]#2, broadcast(0, shape=[n,2]), cell=tanh)",
           "return matmul(x, x)",
           "return conv(x, f32[3,3,2]#1, pads_before=[1], pads_after=[1])",
           "return conv(exp(x), f32[3,3,2]#1, pads_before=[2])",
           "return concat(broadcast(f32[1,1,2]#1, shape=[n,1,2]), x, axis=1)",
           "return add(x, cast(iota(shape=[1,len,1], axis=1), to=f32))",
           "return reindex(x, shape=[n,2], index=[@0,0,@1])",
       }) {
    SCOPED_TRACE(rest);
    const Graph graph = of_sequences(rest);
    EXPECT_EQ(obstacle_to_padding(graph, "len").value_or(""), "");
    EXPECT_TRUE(padded_agrees(graph));
  }
}

TEST(ObstacleToPadding, IsFoundWherePaddingShows) {
  for (const char* rest : {
           "return div(reduce(x, axes=[1]), cast(dims(values=[len]), to=f32))",
           "return reduce(x, combine=max, axes=[1])",
           "return reduce(add(x, 1), axes=[1])",
           "return softmax(x, axis=1)",
           "return conv(exp(x), f32[3,3,2]#1, pads_before=[1], pads_after=[1])",
           "return pool(x, kernel=[3], pads_before=[1], pads_after=[1])",
           "return concat(x, broadcast(f32[1,1,2]#1, shape=[n,1,2]), axis=1)",
           "return reindex(x, shape=[n,2], index=[@0,len-1,@1])",
           "return reindex(x, 1, shape=[n,len,2], index=[@0,@1+1,@2])",
           "return reshape(x, shape=[n,2,len])",
           "return reshape(x, shape=[n*len,2])",
           "h = reshape(x, shape=[n,len,1,2]); return attention(h, h, h)",
       }) {
    SCOPED_TRACE(rest);
    const Graph graph = of_sequences(rest);
    EXPECT_TRUE(obstacle_to_padding(graph, "len"));
    EXPECT_FALSE(padded_agrees(graph));
    EXPECT_FALSE(has_mask(graph, "len"));
  }
}

/// The graph's first output with the items in front, from inputs that have them there too. Nothing if an input or that
/// output has the symbol `n` on several axes.
std::optional<Graph> with_items_first(const Graph& graph) {
  Builder b(Folding::kOff);
  Values inputs;
  for (const Port& port : graph.inputs) {
    TensorType type = graph.type(port.value);
    const Axes axes = axes_with(type.shape, "n");
    if (axes.size() > 1) return std::nullopt;
    if (axes.empty()) {
      const Tensor value = random_tensor(type.dtype, Ints(type.rank(), 1), 0, 0, 1);
      inputs.push_back(b.broadcast(b.constant(value), type.shape));
      continue;
    }
    std::rotate(type.shape.begin(), type.shape.begin() + axes[0], type.shape.begin() + axes[0] + 1);
    inputs.push_back(b.move_axis(b.input(port.name, type), 0, axes[0]));
  }
  const Value result = b.inline_graph(graph, inputs)[0];
  const Axes axes = axes_with(result.shape(), "n");
  if (axes.size() != 1) return std::nullopt;
  b.output("y", b.move_axis(result, axes[0], 0));
  return remove_dead_nodes(b.finish());
}

TEST(ObstacleToBatching, IsNeverMissedInRandomGraphs) {
  int proved = 0;
  for (const std::uint64_t seed : seeds_to_try(1500)) {
    const std::optional<Graph> graph = with_items_first(random_graph(seed).graph);
    if (!graph || obstacle_to_batching(*graph)) continue;
    ++proved;
    EXPECT_TRUE(items_agree(*graph, tolerance_for(*graph))) << seed << "\n" << print_graph(*graph);
  }
  EXPECT_GT(proved, 50);
}

TEST(ObstacleToPadding, IsNeverMissedInRandomGraphs) {
  int proved = 0;
  for (const std::uint64_t seed : seeds_to_try(1000)) {
    const Graph graph = random_graph(seed).graph;
    if (axes_with(graph.output_types()[0].shape, "s").empty() || obstacle_to_padding(graph, "s")) continue;
    ++proved;
    EXPECT_TRUE(padded_agrees(graph, random_inputs(graph, {{"n", 2}, {"s", 2}}, seed), {{"n", 2}, {"s", 4}},
                              tolerance_for(graph)))
        << seed << "\n"
        << print_graph(graph);
  }
  EXPECT_GT(proved, 50);
}

TEST(HasMask, SeesAConditionOrASecondInputButNotAnIndex) {
  EXPECT_TRUE(has_mask(of_sequences("m: f32[n,len,1]; return reduce(mul(exp(x), m), axes=[1])"), "len"));
  EXPECT_TRUE(has_mask(of_sequences("return softmax(select(equal(x, 0), -inf, x), axis=1)"), "len"));
  EXPECT_FALSE(has_mask(graph_of("i: i64[n,len]; j = select(less(i, 0), add(i, 9), i);"
                                 "return softmax(gather(f32[9]#1, j, shape=[n,len], from=[-1]), axis=1)"),
                        "len"));
}

}  // namespace
}  // namespace temper
