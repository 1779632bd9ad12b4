#include "loop/fusion.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/text.h"
#include "loop/check_fusion.h"
#include "random_graph/random_graph.h"
#include "testing/run_graph.h"

namespace temper::testing {
namespace {

const std::vector<Bindings> kSizes = {
    {{"n", 2}, {"s", 3}}, {{"n", 1}, {"s", 1}}, {{"n", 0}, {"s", 2}}, {{"n", 3}, {"s", 0}}};

int count_concats(const Graph& graph) {
  return std::count_if(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) { return node.op.is<Concat>(); });
}

TEST(Fusion, SoftmaxIsOneStepAlongAnyAxis) {
  for (const char* axis : {"0", "1", "2"}) {
    EXPECT_EQ(fuse_and_check(text("x: f16[n,s,5]; return softmax(x, axis={})", axis), kSizes).kinds(), "loop");
  }
}

TEST(Fusion, ResidualAndLayerNormAreOneStepThatAlsoStoresTheSum) {
  const Fused fused = fuse_and_check(R"(x: f16[n,s,8]; r: f16[n,s,8]; g: f16[1,1,8]; b: f16[1,1,8]
      sum = add(x, r); return add(mul(layer_norm(sum, axes=[2]), g), b), sum)",
                                     kSizes);
  EXPECT_EQ(fused.step().outputs.size(), 2);
  EXPECT_EQ(fused.program().parallel.size(), 1);
}

TEST(Fusion, EmbeddingsAndTheirNormAreOneStep) {
  EXPECT_EQ(fuse_and_check(R"(ids: i64[n,s,1]; words: f32[7,8]; places: f32[4,8]
      wrapped = select(less(ids, 0), add(ids, 7), ids)
      word = gather(words, wrapped, shape=[n,s,8], from=[-1,2])
      place = gather(places, iota(shape=[1,s,1], axis=1), shape=[1,s,8], from=[-1,2])
      return layer_norm(add(word, place), axes=[2]))",
                           kSizes)
                .kinds(),
            "loop");
}

TEST(Fusion, StoresATransposeOfWhichManyRowsAreGathered) {
  constexpr std::string_view kGraph =
      "x: f32[32,10]; i: i64[{0},1]; return gather(transpose(x, order=[1,0]), i, shape=[{0},32], from=[-1,3])";
  EXPECT_EQ(fuse_and_check(text(kGraph, "n,s,s"), kSizes).kinds(), "loop loop");
  EXPECT_EQ(fuse_and_check(text(kGraph, "n,s,2"), kSizes).kinds(), "loop");
}

TEST(Fusion, GroupNormIsOneStepThroughItsReshapes) {
  EXPECT_EQ(fuse_and_check(R"(x: f32[n,s,3,8]; g: f32[1,1,1,8]
      y = layer_norm(reshape(x, shape=[n,s*3,2,4]), axes=[1,3])
      return mul(reshape(y, shape=[n,s,3,8]), g))",
                           kSizes)
                .kinds(),
            "loop");
}

TEST(Fusion, ReductionsOverTheSameLoopsShareAStep) {
  EXPECT_EQ(fuse_and_check(R"(x: f32[n,s]
      return sub(reduce(mul(x, x), combine=sum, axes=[1]), reduce(x, combine=sum, axes=[1])))",
                           kSizes)
                .kinds(),
            "loop");
}

TEST(Fusion, AReductionIsNotReadAtOtherPoints) {
  EXPECT_EQ(fuse_and_check(R"(x: f32[4,4]; m = reduce(x, combine=max, axes=[1])
      return add(sub(x, m), transpose(m, order=[1,0])))")
                .kinds(),
            "loop loop");
}

TEST(Fusion, WorkAfterAHugeReductionIsSpreadOut) {
  EXPECT_EQ(fuse_and_check("x: f32[1,1000000]; return sub(x, reduce(x, combine=max, axes=[1]))", {}).kinds(),
            "loop loop");
}

TEST(Fusion, AResidualSumGoesToTheLaterConv) {
  const Fused fused = fuse_and_check(R"(x: f32[n,4,4,2]; u: f32[3,3,3,2]; v: f32[3,3,3,2]; b: f32[1,1,1,3]
      first = add(conv(x, u), b); second = add(conv(x, v), b); return max(add(first, second), 0))",
                                     kSizes);
  ASSERT_EQ(fused.kinds(), "conv conv");
  const auto simple = [&](int step) { return fused.steps[step].as<ConvProblem>()->epilogue.simple.value(); };
  EXPECT_TRUE(simple(0).bias && !simple(0).residual);
  EXPECT_TRUE(simple(1).bias && simple(1).residual);
  EXPECT_EQ(simple(1).activation, SimpleEpilogue::Activation::kRelu);
}

TEST(Fusion, AnEpilogueDoesNotCloseACycle) {
  EXPECT_EQ(fuse_and_check(R"(x: f32[4,4]; w: f32[4,4]; y = matmul(x, w)
      return add(y, scan(y, combine=sum, axis=1)))")
                .kinds(),
            "matmul scan loop");
}

TEST(Fusion, AProductLeavesTheWideningOfANormToTheNorm) {
  const Fused fused = fuse_and_check("x: f16[n,8]; w: f16[8,8]; return rms_norm(matmul(x, w), axes=[1])", kSizes);
  ASSERT_EQ(fused.kinds(), "matmul loop");
  EXPECT_EQ(fused.steps[0].outputs, (Types{{DType::kF16, {Dim::symbol("n"), 8}}}));
}

TEST(Fusion, ANormStoresTheResidualThatAProductWillAdd) {
  const Fused fused = fuse_and_check(R"(x: f32[n,8]; places: f32[1,8]; w: f32[8,8]; r = add(x, places)
      return add(matmul(layer_norm(r, axes=[1]), w), r))",
                                     kSizes);
  ASSERT_EQ(fused.kinds(), "loop matmul");
  EXPECT_TRUE(fused.steps[1].as<MatMulProblem>()->epilogue.simple);
}

TEST(Fusion, AProductStoresThroughAReshapeAndATranspose) {
  EXPECT_EQ(fuse_and_check(R"(x: f32[n,s,3]; w: f32[8,3]
      return transpose(exp(reshape(matmul(x, w), shape=[n,s,2,4])), order=[0,2,1,3]))",
                           kSizes)
                .kinds(),
            "matmul");
}

TEST(Fusion, ExpensiveWorkIsNotRepeatedUnderAWindowOrABroadcast) {
  EXPECT_EQ(fuse_and_check("x: f32[1,32,32,8]; return pool(tanh(x), kind=max, kernel=[3,3])", {}).kinds(), "loop loop");
  EXPECT_EQ(fuse_and_check("x: f32[1,32,32,8]; return pool(abs(x), kind=max, kernel=[3,3])", {}).kinds(), "loop");
  EXPECT_EQ(fuse_and_check("x: f32[999,64]; y: f32[1,64]; return add(x, tanh(y))", {}).kinds(), "loop loop");
}

TEST(Fusion, ProductsWriteStraightIntoAConcatenation) {
  const Fused fused = fuse_and_check(R"(x: f32[n,3]; u: f32[4,3]; v: f32[8,3]
      return concat(max(matmul(x, u), 0), matmul(x, v), axis=1))",
                                     kSizes);
  ASSERT_EQ(fused.kinds(), "matmul matmul");
  EXPECT_EQ(count_concats(fused.graph), 1);
  EXPECT_EQ(fused.steps[1].as<MatMulProblem>()->epilogue.simple->output_row_stride, 12);
}

TEST(Fusion, APartWithAnotherUseIsCopiedIntoPlace) {
  const Fused fused = fuse_and_check(R"(x: f32[n,4]; w: f32[4,4]; a = matmul(x, w)
      return concat(a, matmul(a, w), axis=1))",
                                     kSizes);
  EXPECT_EQ(fused.kinds(), "matmul matmul loop");
  EXPECT_EQ(count_concats(fused.graph), 1);
}

TEST(Fusion, UnalignedPartsAreJoinedByALoop) {
  const Fused fused =
      fuse_and_check("x: f32[n,3]; w: f32[3,3]; return concat(matmul(x, w), matmul(x, w), axis=1)", kSizes);
  EXPECT_EQ(fused.kinds(), "matmul matmul loop");
  EXPECT_EQ(count_concats(fused.graph), 0);
}

TEST(Fusion, EachOutputHasMemoryOfItsOwn) {
  EXPECT_EQ(fuse_and_check("x: f32[2,3]; y = exp(x); return x, f32[2]{1,2}, y, y, reshape(y, shape=[6])").steps.size(),
            5);
}

TEST(Fusion, NothingMovesAheadOfTheSymbolThatItNeeds) {
  EXPECT_EQ(fuse_and_check(R"(x: f32[2,3]; w: f32[3,3]; count: i64[]
      y = matmul(x, w); read = read_dim(count, symbol=k)
      return add(y, cast(dims(shape=[], values=[k]), to=f32)))")
                .kinds(),
            "matmul loop");
}

TEST(Fusion, SubgraphsAreFusedToo) {
  const Fused fused = fuse_and_check(R"(x: f32[3]
      last = loop(i64[]{4}, true, exp(x), state_count=1, results=[f32[3]],
                  body={ i: i64[]; s: f32[3]; return true, tanh(mul(s, 2)) })
      return last)");
  const Graph& body = *fused.graph.nodes.back().op.as<Loop>()->body;
  EXPECT_TRUE(body.producer(body.outputs[1].value)->op.is<Step>());
}

TEST(Fusion, AWidePoolGoesAlongOneAxisAtATime) {
  for (const std::string_view kind : {"max", "average"}) {
    const std::string pool =
        text("x: f16[n,12,11,3]; return pool(x, kind={}, pads_before=[3,1], pads_after=[2,4], ", kind);
    EXPECT_EQ(fuse_and_check(pool + "kernel=[7,9], dilations=[2,1])", {{{"n", 2}}}).kinds(), "loop loop");
    EXPECT_EQ(fuse_and_check(pool + "kernel=[5,5])", {{{"n", 2}}}).kinds(), "loop");
  }
}

TEST(Fusion, TapsThatMeetOneRepeatedPixelAreAddedUp) {
  const auto is_folded = [](const std::string& source) {
    const Graph graph = with_weights(parse_graph(source), {"w"});
    const Graph fused = fuse(graph, {.folds_upsampling = true});
    expect_faithful(graph, fused, random_inputs(graph, {{"n", 3}}, 1));
    return print_graph(fused).find("conv_transpose") != std::string::npos;
  };
  EXPECT_TRUE(
      is_folded(R"(x: f16[2,n,4,2]; w: f16[3,3,5,2]; y = reindex(x, shape=[2,2*n,4,2], index=[@0,floordiv(@1,2),@2,@3])
    return conv(reindex(y, shape=[2,2*n,8,2], index=[@0,@1,floordiv(@2,2),@3]), w, pads_before=[1,6], pads_after=[3,0]))"));
  const std::string doubled = "x: f32[1,4,1]; y = reindex(x, shape=[1,8,1], index=[@0,floordiv(@1,2),@2]);";
  EXPECT_TRUE(is_folded("w: f32[1,3,1];" + doubled + "return conv(y, w)"));
  EXPECT_FALSE(is_folded("w: f32[1,2,1];" + doubled + "return conv(y, w)"));
  EXPECT_FALSE(is_folded("w: f32[1,3,1];" + doubled + "return conv(y, w, dilations=[2])"));
}

TEST(Fusion, SmallOperandsOfOneStepAreMadeTogether) {
  const Fused fused = fuse_and_check("x: f32[50,1]; y: f32[50,1]; z: f32[50,64]; return add(mul(z, exp(x)), tanh(y))");
  EXPECT_EQ(fused.kinds(), "loop loop");
}

TEST(Fusion, SmallPartsOfOneTensorAreCopiedTogether) {
  const Fused fused = fuse_and_check(
      "x: f32[1,24]; k = slice(x, shape=[1,8], starts=[0,8], steps=[1,1]);"
      "v = slice(x, shape=[1,8], starts=[0,16], steps=[1,1]); return scan(k, axis=1), scan(v, axis=1)");
  EXPECT_EQ(fused.kinds(), "loop scan scan");
}

TEST(Fusion, AttentionThatTheBackEndDeclinesIsExpanded) {
  const Graph graph =
      parse_graph("q: f32[2,3,2,4]; k: f32[2,5,2,4]; return attention(q, k, k, scale=0.5, causal=true)");
  const Graph fused = fuse(graph, {});
  expect_faithful(graph, fused, random_inputs(graph, {}, 1));
  EXPECT_EQ(print_graph(fused).find("attention"), std::string::npos);
}

TEST(Fusion, LongChainsAndWideNodesBecomeStepsOfBoundedSize) {
  Builder b;
  Value x = b.input("x", {DType::kF32, {4, 6}});
  Values parts;
  for (int i = 0; i < 300; ++i) {
    x = b.tanh(i % 8 == 0 ? b.reshape(b.transpose(x, {1, 0}), {4, 6}) : x) + x;
    parts.push_back(b.slice(x, 1, i % 6, 1));
  }
  b.output("y", b.concat(parts, 1));
  const Graph graph = b.finish();
  const Graph fused = fuse_all(graph);
  for (const Node& node : fused.nodes) {
    if (node.op.is<Step>()) {
      EXPECT_LT(describe_step(fused, node).program->code.size(), 1000);
    }
  }
  expect_faithful(graph, fused, random_inputs(graph, {}, 1));
}

TEST(Fusion, RandomGraphsKeepTheirResults) {
  for (const std::uint64_t seed : seeds_to_try(300)) {
    const RandomGraph random = random_graph(seed);
    SCOPED_TRACE(text("seed {}\n{}", seed, print_graph(random.graph)));
    const Graph fused = seed % 2 == 0
                            ? fuse_all(random.graph)
                            : fuse(random.graph, {.keeps_transposed_convs = false, .reads_channel_slices = true});
    for (const Bindings& sizes : random.sizes)
      expect_faithful(random.graph, fused, random_inputs(random.graph, sizes, seed));
    if (HasFailure()) return;
  }
}

}  // namespace
}  // namespace temper::testing
