// The loop tactic's schedules against the reference.
#include <gtest/gtest.h>

#include <limits>

#include "cuda/test_gpu.h"
#include "ir/text.h"
#include "plan/planner.h"
#include "random_graph/random_graph.h"
#include "runtime/session.h"
#include "support/tensors.h"
#include "testing/long_steps.h"

namespace temper::testing {
namespace {

TEST(Elementwise, BroadcastsAndMixesTypes) {
  expect_schedules_correct(R"(x: f16[3,37,24]; b: f32[1,1,24]; s: u8[3,1,1]
    return mul(add(cast(x, to=f32), b), cast(s, to=f32)))",
                           {.weights = {"b"}}, 2);
}

TEST(Windows, MayStepFurtherThan32BitsReach) {
  for (const std::string& graph : graphs_with_long_steps((int64_t{1} << 32) + 1))
    expect_correct(graph, {.weights = {"w"}});
}

TEST(Elementwise, ServesEverySizeOfASymbol) {
  expect_schedules_correct("x: f32[n,m,4]; y: f32[n,1,4]; return tanh(sub(x, y))",
                           {.sizes = {{{"n", 5}, {"m", 33}}, {{"n", 1}, {"m", 1}}, {{"n", 3}, {"m", 0}}}}, 1);
}

TEST(Elementwise, PadsAfterTheProducer) {
  expect_schedules_correct("x: f16[5,16]; return reindex(exp(x), -2, shape=[7,32], index=[@0-1,@1-8])", {}, 1);
  expect_schedules_correct("x: f16[5,16]; return reindex(exp(x), -2, shape=[7,24], index=[@0-1,@1-3])", {}, 1);
}

TEST(Elementwise, SpreadsLanesOverAnAxisOfAnyLength) {
  expect_schedules_correct(
      "x: f16[5,96]; y: f16[3,91]; return concat(reindex(x, shape=[5,91], index=[@0,@1+5]), y, axis=0)");
  expect_schedules_correct("x: f32[n]; return exp(x)", {.sizes = {{{"n", 1001}}, {{"n", 1}}, {{"n", 5}}, {{"n", 8}}}});
  expect_schedules_correct("x: f32[3,50]; return reindex(x, shape=[50,3], index=[@1,@0])", {}, 4);
}

TEST(Elementwise, Transposes) {
  expect_schedules_correct("x: f16[2,40,35]; return reindex(x, shape=[2,35,40], index=[@0,@2,@1])", {}, 4);
}

TEST(Elementwise, DividesNegativeIndicesDownwards) {
  expect_correct("x: f32[n,7]; return reindex(x, 0, shape=[20,12], index=[mod(@0-9,n),floordiv(@1-5,3)+1])",
                 {.sizes = {{{"n", 3}}, {{"n", 8}}}});
}

TEST(Elementwise, GathersRowsAndClampsTheirIndices) {
  expect_schedules_correct("table: f16[6,64]; ids: i64[19,1]; return gather(table, ids, shape=[19,64], from=[-1,1])",
                           {}, 1);
}

TEST(Elementwise, ReadsPartsOfAConcatenationThatIsStillBeingWritten) {
  expect_correct(R"(x: f32[n,4]; a = exp(x); c = tanh(a); b = reduce(concat(c, a, axis=1), axes=[0])
    return b, concat(sin(c), c, a, axis=1))",
                 {.sizes = {{{"n", 5}}, {{"n", 33}}}});
}

TEST(Rows, Softmax) { expect_schedules_correct("x: f32[7,197]; return softmax(x, axis=1)", {}, 5); }

TEST(Rows, ResidualAndLayerNormWithTwoOutputs) {
  expect_schedules_correct(R"(x: f16[9,768]; r: f16[9,768]; g: f16[1,768]; b: f16[1,768]
    sum = add(x, r); return sum, add(mul(layer_norm(sum, axes=[1]), g), b))",
                           {.weights = {"g", "b"}}, 5);
}

TEST(Rows, OfALengthThatVariesWithinBounds) {
  expect_schedules_correct("symbol s in [1,300]; x: f32[n,s]; return softmax(x, axis=1)",
                           {.sizes = {{{"n", 5}, {"s", 128}}, {{"n", 1}, {"s", 1}}, {{"n", 2}, {"s", 300}}}});
}

TEST(Rows, ThatAreEmptyGiveTheIdentity) {
  expect_schedules_correct("x: f32[3,s]; return reduce(x, combine=max, axes=[1])", {.sizes = {{{"s", 50}}, {{"s", 0}}}},
                           2);
  expect_correct("x: i32[3,0]; return reduce(x, combine=product, axes=[1])");
}

TEST(Rows, LetNanWinAMaximum) {
  Tensor x = random_tensor(DType::kF32, {4, 100}, 1);
  x.elements<float>()[177] = std::numeric_limits<float>::quiet_NaN();
  expect_schedules_correct("x: f32[4,100]; return reduce(x, combine=max, axes=[1])", {.inputs = Tensors{x}}, 2);
}

TEST(Rows, OfSmallAndWideIntegers) {
  expect_schedules_correct("x: i8[5,130]; return reduce(x, combine=sum, axes=[1])", {}, 1);
  expect_schedules_correct("x: i64[5,130]; return reduce(x, combine=min, axes=[1])", {}, 1);
  expect_schedules_correct("x: bool[70,3]; return reduce(x, combine=min, axes=[0])", {}, 1);
}

TEST(Columns, GlobalAveragePool) {
  expect_schedules_correct("x: f16[2,7,7,72]; return div(reduce(x, combine=sum, axes=[1,2]), 49)", {}, 5);
}

TEST(Columns, InstanceNormOfALargeImage) {
  expect_schedules_correct("x: f32[1,61,67,8]; return layer_norm(x, axes=[1,2])", {}, 4);
}

TEST(Whole, TensorReductions) {
  expect_schedules_correct("x: f64[n]; return reduce(abs(x), combine=sum, axes=[0])",
                           {.sizes = {{{"n", 40001}}, {{"n", 3}}}});
}

TEST(Windows, PoolAndDepthwiseConvolution) {
  expect_schedules_correct(
      "x: f16[2,9,11,16]; return pool(x, kind=max, kernel=[3,3], strides=[2,2], pads_before=[1,1], pads_after=[1,1])");
  expect_schedules_correct(R"(x: f16[1,7,6,8]; w: f16[8,3,3,1]
    return max(conv(x, w, groups=8, pads_before=[1,1], pads_after=[1,1]), 0))",
                           {.weights = {"w"}}, 2);
}

TEST(Gemms, RunAsLoops) {
  expect_schedules_correct("x: f32[5,72]; w: f32[12,72]; return matmul(x, w)", {}, 2);
  expect_schedules_correct("x: f32[1,5,4,3]; w: f32[4,3,2,3]; return conv_transpose(x, w, strides=[2,2])", {}, 1);
}

TEST(Gemms, ReadTurnedWeights) {
  expect_schedules_correct("x: f32[1,9,7,3]; w: f32[24,3,2,3]; return conv(x, w, pads_before=[1,0])",
                           {.weights = {"w"}}, 2);
}

TEST(RandomGraphs, MatchTheReference) {
  for (const std::uint64_t seed : seeds_to_try(has_real_gpu() ? 40 : 3)) {
    const RandomGraph random = random_graph(seed);
    SCOPED_TRACE(text("seed {}:\n{}", seed, print_graph(random.graph)));
    const auto plan = std::make_shared<Plan>(
        make_plan(random.graph, *test_device(), {.typical = random.sizes[0], .tuning_budget_seconds = 0}));
    Session session(std::make_shared<Executable>(plan, test_device(), MissingTactic::kFail));
    for (const Bindings& sizes : random.sizes) {
      const Tensors inputs = random_inputs(random.graph, sizes, seed);
      const Tensors expected = evaluate_graph(random.graph, inputs);
      std::vector<std::optional<Tensor>> outputs(expected.size());
      session.run(inputs, outputs);
      for (int i = 0; i < count_of(outputs); ++i)
        EXPECT_TRUE(is_close(*outputs[i], expected[i], tolerance_for(random.graph)));
    }
  }
}

TEST(Loops, TakeLongSizesFromTheHost) {
  std::string size = "n";
  for (int level = 0; level < 7; ++level) size = text("min({0},floordiv({0},2)+m)", size);
  const std::string source = text(
      "x: f32[n,n,m]; y = slice(x, shape=[{0},{0},m], starts=[0,0,0], steps=[1,1,1]);"
      "return exp(y), reduce(y, axes=[1])",
      size);
  expect_correct(source, {.sizes = {{{"n", 37}, {"m", 5}}, {{"n", 9}, {"m", 8}}}});
}

}  // namespace
}  // namespace temper::testing
