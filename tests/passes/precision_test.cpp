#include <gmock/gmock.h>

#include "ir/ops.h"
#include "passes/expect.h"
#include "passes/precision/divergence.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

using ::testing::ElementsAre, ::testing::HasSubstr, ::testing::ThrowsMessage;

PassOptions half() { return {.float_type = DType::kF16}; }

/// `middle` goes from `a`, which is [n,96], to `b`, between two linear layers. Returns the outline between them.
void expect_between_layers(std::string_view middle, std::string_view expected, double range = 1) {
  expect_optimised(
      text("x: f32[n,4]; i: i64[n,1]; w1: f32[96,4]; w2: f32[2,96]; a = matmul(x, w1); {}; return matmul(b, w2)",
           middle),
      text("cast:f16 matmul:f16 {} matmul:f16 cast", expected), half(), range);
}

TEST(NarrowFloats, LeavesCastsOnlyAtThePorts) {
  expect_between_layers("b = softmax(layer_norm(add(gelu(a), a), axes=[1]), axis=1)",
                        "gelu:f16 add:f16 layer_norm:f16 softmax:f16");
  // In bf16, what follows the last GEMM stays wide.
  expect_optimised("x: f32[n,4]; w: f32[4,4]; return tanh(matmul(tanh(matmul(x, w)), w))",
                   "cast:bf16 matmul:bf16 tanh:bf16 matmul:bf16 cast tanh", {.float_type = DType::kBF16});
}

TEST(NarrowFloats, PreparesInputsBeforeNarrowingThem) {
  expect_optimised("x: f32[n,4]; w: f32[4,4]; return matmul(div(x, 1000), w)", "div cast:f16 matmul:f16 cast", half(),
                   1e6);
}

TEST(NarrowFloats, KeepsAHandWrittenNormWide) {
  expect_between_layers("b = tanh(div(a, max(sqrt(reduce(mul(a, a), axes=[1])), 1e-12)))",
                        "cast mul reduce sqrt max div cast:f16 tanh:f16", 2000);
}

TEST(NarrowFloats, KeepsALongSumWideUntilItIsAMean) {
  expect_between_layers("p = abs(a); b = div(p, div(reduce(p, axes=[1]), 96))",
                        "abs:f16 cast reduce div cast:f16 div:f16", 8000);
}

TEST(NarrowFloats, KeepsCoordinatesWide) {
  expect_between_layers("b = mul(a, sin(mul(cast(add(i, 5000), to=f32), 0.37)))",
                        "add:i64 cast mul sin cast:f16 mul:f16");
}

TEST(NarrowFloats, KeepsWhatBecomesAnIndexWide) {
  const Graph graph = graph_with_weights("x: f32[n,4]; w: f32[4,4]; return cast(add(matmul(x, w), 5000), to=i32)");
  EXPECT_EQ(outline(optimise(graph, half())), "cast:f16 matmul:f16 cast add cast:i32");
}

TEST(NarrowFloats, KeepsAHugeMaskWide) {
  expect_optimised(R"(x: f32[n,t,1,4]; m: i64[n,1,1,t]; w: f32[4,4]; q = matmul(x, w)
                      return attention(q, q, q, mul(sub(1, cast(m, to=f32)), -1e12)))",
                   "cast:f16 matmul:f16 cast sub mul attention:f16 cast", half());
}

TEST(NarrowFloats, KeepsWeightsThatAreOutOfRangeWide) {
  expect_optimised("x: f32[n,2]; return tanh(matmul(x, f32[1,2]{1e6,1}))", "matmul tanh", half());
}

TEST(NarrowFloats, EntersSubgraphs) {
  const Graph graph = expect_optimised(R"(x: f32[2,4]; w: f32[4,4]
      return loop(i64[]{2}, true, x, w, state_count=1, results=[f32[2,4]],
                  body={ i: i64[]; s: f32[2,4]; k: f32[4,4]; return true, matmul(s, k) }))",
                                       "loop", half());
  EXPECT_EQ(outline(*graph.nodes.back().op.as<Loop>()->body), "cast:f16 matmul:f16 cast");
}

/// The second layer's results are of the order of a million, and the third scales them back.
constexpr std::string_view kOverflowing = R"(x: f32[n,8]; w1: f32[8,8]; w2: f32[8,8]; w3: f32[8,8]; w4: f32[8,8]
    a = matmul(x, mul(w1, 100)) from ["first"]
    b = matmul(a, mul(w2, 10000)) from ["second"]
    r = abs(b) from ["activation"]
    c = matmul(r, mul(w3, 0.001)) from ["third"]
    d = matmul(c, w4) from ["fourth"]
    return d)";
constexpr std::string_view kWideInTheMiddle = "cast:f16 matmul:f16 cast matmul abs matmul cast:f16 matmul:f16 cast";

PassOptions half_with_samples(std::string_view graph) {
  PassOptions options = half();
  for (const int seed : {0, 1}) options.samples.inputs.push_back(random_inputs(graph_with_weights(graph), 1, seed));
  return options;
}

TEST(MeasuredRanges, KeepExactlyTheOverflowingLayersWide) {
  expect_optimised(kOverflowing, kWideInTheMiddle, half_with_samples(kOverflowing));
}

TEST(LayerTypes, OverrideByPatternAndTheLastWins) {
  PassOptions options = half();
  options.layer_types = {{"*", DType::kF32}, {"f*t", DType::kF16}, {"?ourth", DType::kF16}};
  expect_optimised(kOverflowing, kWideInTheMiddle, options);
  options.layer_types = {{"secon", DType::kF32}};
  EXPECT_THAT([&] { optimise(graph_with_weights(kOverflowing), options); },
              ThrowsMessage<Error>(HasSubstr(R"(the layers "secon", but the model has none of that name)")));
}

TEST(LayerTypes, MatchWholeNames) {
  EXPECT_TRUE(matches_pattern("/enc*/dense/*", "/encoder/1/dense/x/dense/MatMul"));
  EXPECT_TRUE(matches_pattern("a**", "a"));
  EXPECT_FALSE(matches_pattern("*dense", "dense/MatMul"));
  EXPECT_FALSE(matches_pattern("a?", "a"));
}

/// The second layer adds a large number and takes it away again, which costs f16 most of its digits.
constexpr std::string_view kSensitive = R"(x: f32[n,8]; w1: f32[8,8]; w2: f32[8,8]; w3: f32[8,8]
    return matmul(sub(abs(add(matmul(matmul(x, w1), w2), 900)), 900), w3))";

TEST(ErrorBudget, WidensOnlyTheSensitiveLayer) {
  PassOptions options = half_with_samples(kSensitive);
  options.max_error = 3e-3;
  expect_optimised(kSensitive, "cast:f16 matmul:f16 cast matmul add abs sub cast:f16 matmul:f16 cast", options);
  options.max_error = 0.9;
  EXPECT_THAT(outline(optimise(graph_with_weights(kSensitive), options)), HasSubstr("matmul:f16 matmul:f16 add:f16"));
}

TEST(ErrorBudget, SaysWhyItCannotBeMet) {
  PassOptions options = half_with_samples(kSensitive);
  options.max_error = 1e-7;
  options.io_float_type = DType::kF16;
  const auto build = [&] { optimise(graph_with_weights(kSensitive), options); };
  EXPECT_THAT(build, ThrowsMessage<Error>(HasSubstr("the error budget of 1e-07 cannot be met")));
  options.samples.inputs.clear();
  EXPECT_THAT(build, ThrowsMessage<Error>(HasSubstr("an error budget needs sample inputs")));
}

TEST(CompareLayers, FindsAPlantedOverflowWithOrWithoutTheModel) {
  const Graph model = graph_with_weights(kOverflowing);
  const Graph narrow = optimise(model, half());
  for (const Graph& reference : {optimise(model, {}), widen_floats(narrow)}) {
    std::vector<std::string> overflowing;
    std::vector<std::string> lacking_range;
    for (const LayerDifference& layer :
         compare_layers(narrow, reference_runner, reference, reference_runner, random_inputs(model))) {
      if (layer.overflows) overflowing.push_back(layer.layers.at(0));
      if (layer.lacks_range) lacking_range.push_back(layer.layers.at(0));
      EXPECT_TRUE(layer.overflows || layer.error < 1e-3);
    }
    EXPECT_EQ(overflowing.at(0), "second");
    EXPECT_THAT(lacking_range, ElementsAre("second", "activation", "third"));
  }
}

}  // namespace
}  // namespace temper::testing
