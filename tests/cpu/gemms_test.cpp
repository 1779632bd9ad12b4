#include <cmath>

#include "cpu/on_each_width.h"
#include "support/tensors.h"
#include "testing/errors.h"
#include "testing/long_steps.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(Gemm);

const testing::GraphCase kWeights{.weights = {"w"}};

TEST_P(Gemm, CoversEveryShapeOfTile) {
  std::vector<Bindings> sizes;
  for (const int64_t m : {13, 1, 2, 3, 4, 5, 6, 0}) {
    for (const int64_t n : {70, 1, 17, 40, 64}) sizes.push_back({{"m", m}, {"n", n}, {"k", 3 + m}});
  }
  sizes.push_back({{"m", 3}, {"n", 5}, {"k", 0}});
  check_tactic("gemm", "x: f32[m,k]; w: f32[n,k]; return matmul(x, w)", {.sizes = sizes});
}

TEST_P(Gemm, FinishesOnlyAfterTheLastPartOfTheDepth) {
  check_tactic(
      "gemm",
      "x: f32[9,1100]; w: f32[70,1100]; b: f32[1,70]; r: f32[9,70]; return max(add(add(matmul(x, w), b), r), 0)",
      kWeights);
}

TEST_P(Gemm, AppliesAnyEpilogue) {
  for (const char* result : {"gelu(y)", "min(max(y, -1), 1)", "mul(y, sigmoid(y))", "tanh(y), cast(y, to=f16)",
                             "reindex(y, shape=[75,110], index=[@1,@0])", "concat(y, y, axis=1)"}) {
    check_tactic("gemm", text("x: f32[110,5]; w: f32[75,5]; b: f32[1,75]; y = add(matmul(x, w), b); return {}", result),
                 kWeights);
  }
}

TEST_P(Gemm, ReadsTransposedAndBroadcastOperands) {
  check_tactic("gemm",
               "a: f32[2,3,9,20]; b: f32[2,1,9,33]; return matmul(reindex(a, shape=[2,3,20,9], index=[@0,@1,@3,@2]),"
               "reindex(b, shape=[2,1,33,9], index=[@0,@1,@3,@2]))");
  check_tactic("gemm", "x: f32[1,3,7,9]; w: f32[2,3,18,9]; return matmul(x, w)", kWeights);
}

TEST_P(Gemm, WidensNarrowFloats) {
  check_tactic("gemm", "x: f16[9,50]; w: f16[20,50]; b: f16[1,20]; return add(matmul(x, w), b)", kWeights);
  check_tactic("gemm", "x: bf16[1,6,6,5]; w: bf16[9,2,2,5]; return conv(x, w)");
}

TEST_P(Gemm, RescalesIntegerSumsExactly) {
  for (const char* result : {
           "y",
           "add(mul(cast(p, to=f32), 0.25), f)",
           "cast(min(max(round(y), 0), 255), to=u8)",
           "cast(min(max(add(round(add(f, y)), 3), -128), 127), to=i8)",
           "cast(min(max(round(add(y, mul(sub(cast(r, to=f32), 7), 0.3))), 5), 200), to=u8)",
           "cast(min(max(round(div(max(y, 0), 0.7)), 0), 255), to=u8)",
           "cast(min(max(add(round(div(min(max(y, -1), 6), 0.03)), 11), 0), 255), to=u8)",
           "cast(min(max(round(max(y, 300)), 0), 255), to=u8)",
           "cast(min(max(round(mul(sub(max(y, 0), 2), s)), 0), 255), to=u8)",
           "min(add(max(y, 0), f), 20)",
           "cast(add(y, f), to=f16)",
           "cast(y, to=bf16)",
       }) {
    check_tactic("gemm",
                 text("x: u8[2,m,8]; w: i8[83,8]; s: f32[1,1,83]; b: f32[1,1,83]; r: u8[2,m,83]; f: f32[2,m,83];"
                      "p = matmul(x, w); y = add(mul(cast(p, to=f32), s), b); return {}",
                      result),
                 {.sizes = {{{"m", 57}}, {{"m", 1}}}, .weights = {"w"}, .tolerance = 0});
  }
}

TEST_P(Gemm, ConvolvesWithAnyWindow) {
  for (const char* graph : {
           "x: f32[2,13,15,3]; w: f32[20,7,7,3]; return conv(x, w, strides=[2,2], pads_before=[3,3], pads_after=[3,3])",
           "x: f32[1,9,8,50]; w: f32[9,3,3,50]; return conv(x, w, dilations=[2,1], pads_before=[2,-1], "
           "pads_after=[0,3])",
           "x: f32[2,7,7,12]; w: f32[15,3,3,4]; b: f32[1,1,1,15]; return add(conv(x, w, groups=3, pads_before=[1,1]), "
           "b)",
           "x: f32[1,30,9,21]; w: f32[14,2,3,3]; return conv(x, w, groups=7, pads_after=[1,1])",
           "x: f32[3,40,5]; w: f32[7,4,5]; return conv(x, w, strides=[3], dilations=[2], pads_after=[4])",
           "x: f32[2,4,5,6,3]; w: f32[7,2,3,2,3]; return conv(x, w, strides=[2,1,2], pads_before=[1,1,1])",
           "x: f32[2,5,4,6]; w: f32[8,3,4,3]; return conv_transpose(x, w, groups=2, strides=[2,3], pads_before=[1,0], "
           "pads_after=[-1,2])",
       }) {
    check_tactic("gemm", graph, kWeights);
  }
}

TEST_P(Gemm, LeavesWindowsThatCouldOverflowToLoops) {
  for (const int power : {20, 31, 62}) {
    const int64_t step = (int64_t{1} << power) - 1;
    for (const std::string& graph : testing::graphs_with_long_steps(step)) check(graph, kWeights);
  }
}

TEST_P(Gemm, RefusesAComputedPadThatCouldOverflow) {
  const auto graph = text("x: f32[n,6,6,4]; w: f32[4,3,3,4]; return conv(x, w, pads_before=[0,{}], pads_after=[0,-{}])",
                          "(n-1)*1099511627776", "(n-1)*1099511627776");
  const testing::GraphCase growing{.sizes = {{{"n", 1}}, {{"n", 2}}}, .weights = {"w"}};
  EXPECT_THAT([&] { check(graph, growing); },
              testing::fails_with(Code::kUnsupported, "a computed pad of 1099511627776"));
  check(graph, {.sizes = {{{"n", 2}}, {{"n", 1}}}, .weights = {"w"}});  // Planned for that pad, it is a loop.
}

}  // namespace
}  // namespace temper::cpu
