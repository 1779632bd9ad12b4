#include "plan/batch_split.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/ops.h"
#include "ir/reference/evaluate.h"
#include "ir/text.h"
#include "support/tensors.h"

namespace temper {
namespace {

Graph graph_of(std::string_view middle) {
  const auto weight = [](int64_t seed, DType dtype, const Ints& shape) { return random_tensor(dtype, shape, seed); };
  return parse_graph(text("x: f32[n,h,4,3]; a = max(conv(x, f32[40,1,1,3]#1), 0); b = conv(a, f32[40,1,1,40]#2);"
                          "c = {}; d = conv(add(c, a), f32[40,1,1,40]#3); e = conv(d, f32[2,1,1,40]#4);"
                          "return e, reduce(e, combine=sum, axes=[0])",
                          middle),
                     weight);
}

int64_t loop_count(const Graph& graph) {
  return std::count_if(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) { return node.op.is<Loop>(); });
}

const Bindings kLargeBatch = {{"n", 8}, {"h", 4096}};

TEST(SplitBatch, KeepsTheResultsWhetherOrNotALayerMixesTheItems) {
  for (const char* middle :
       {"softmax(b, axis=3)", "softmax(b, axis=0)", "reindex(b, shape=[n,h,4,40], index=[@0,@1,3-@2,@3])",
        "reindex(b, shape=[n,h,4,40], index=[n-1-@0,@1,@2,@3])",
        "reindex(b, shape=[n,h,4,40], index=[@0,@1,mod(@0,4),@3])", "sub(b, reduce(b, combine=max, axes=[0]))",
        "sub(b, reduce(b, combine=max, axes=[1,2]))", "scan(b, axis=0)", "scan(b, axis=1)",
        "add(b, reindex(f32[1,1,1,40]#5, 0, shape=[n,h,4,40], index=[@0,0,0,@3]))"}) {
    SCOPED_TRACE(middle);
    const Graph graph = graph_of(middle);
    const Graph split = split_batch(graph, kLargeBatch, 2).value_or(graph);
    verify(split);
    for (const int64_t items : {0, 1, 3}) {
      const Tensors inputs = {random_tensor(DType::kF32, {items, 2, 4, 3}, 5)};
      const Tensors expected = evaluate_graph(graph, inputs);
      const Tensors actual = evaluate_graph(split, inputs);
      for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(identical(actual[i], expected[i])) << items;
    }
  }
}

TEST(SplitBatch, IsOnlyForBatchesOfItemsThatAreLargeForTheThreads) {
  const Graph graph = graph_of("tanh(b)");
  EXPECT_EQ(loop_count(split_batch(graph, kLargeBatch, 2).value()), 1);
  EXPECT_FALSE(split_batch(graph, {{"n", 1}, {"h", 4096}}, 2));
  EXPECT_FALSE(split_batch(graph, {{"n", 800}, {"h", 4}}, 2));
  EXPECT_FALSE(split_batch(graph, kLargeBatch, 64));
}

}  // namespace
}  // namespace temper
