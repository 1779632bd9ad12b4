#include "loop/problem.h"

#include <gmock/gmock.h>

#include "loop/check_fusion.h"
#include "loop/scaled_epilogue.h"

namespace temper::testing {
namespace {

using ::testing::ElementsAre;
using Activation = SimpleEpilogue::Activation;

const std::vector<Bindings> kProblemSizes = {{{"n", 2}, {"s", 3}}, {{"n", 1}, {"s", 1}}};
const Dim kN = Dim::symbol("n");
const Dim kS = Dim::symbol("s");

std::optional<SimpleEpilogue> simple_epilogue_of(std::string_view result) {
  const Fused fused = fuse_and_check(
      text("x: f16[n,s,3]; w: f16[4,3]; b: f16[1,1,4]; r: f16[n,s,4]; p = matmul(x, w); y = add(p, b); return {}",
           result),
      kProblemSizes);
  return fused.step().as<MatMulProblem>()->epilogue.simple;
}

TEST(MatMulProblem, ALinearLayerHasNoBatch) {
  const Fused fused = fuse_and_check("x: f32[n,s,3]; w: f32[4,3]; return matmul(x, w)", kProblemSizes);
  const MatMulProblem& matmul = *fused.step().as<MatMulProblem>();
  EXPECT_THAT(matmul.x.shape, ElementsAre(kN * kS, 3));
  EXPECT_THAT(matmul.w.shape, ElementsAre(4, 3));
  EXPECT_EQ(fused.step().flops(), kN * kS * 24);
}

TEST(MatMulProblem, APointwiseConvIsOne) {
  EXPECT_EQ(fuse_and_check("x: f32[n,s,5,3]; w: f32[4,1,1,3]; return conv(x, w)", kProblemSizes).kinds(), "matmul");
  EXPECT_EQ(fuse_and_check("x: f32[n,4,4,3]; w: f32[4,1,1,3]; return conv(x, w, strides=[2,2])", kProblemSizes).kinds(),
            "conv");
}

TEST(MatMulProblem, ReadsThroughTransposesAndSlices) {
  const Fused fused = fuse_and_check(R"(x: f32[n,s,2,4]; w: f32[n,2,6,5]
      part = slice(w, shape=[n,2,4,5], starts=[0,0,1,0], steps=[1,1,1,1])
      return matmul(transpose(x, order=[0,2,1,3]), transpose(part, order=[0,1,3,2])))",
                                     kProblemSizes);
  const MatMulProblem& matmul = *fused.step().as<MatMulProblem>();
  EXPECT_THAT(matmul.x.strides, ElementsAre(kS * 8, 4, 8, 1));
  EXPECT_THAT(matmul.w.strides, ElementsAre(60, 30, 1, 5));
  EXPECT_EQ(matmul.w.offset, 5);
}

TEST(MatMulProblem, AnOperandWithoutAUnitStrideIsCopied) {
  EXPECT_EQ(fuse_and_check(R"(x: f32[3,8]; w: f32[5,4]
      return matmul(slice(x, shape=[3,4], starts=[0,0], steps=[1,2]), w))")
                .kinds(),
            "loop matmul");
}

TEST(MatMulProblem, AMisalignedOperandIsCopiedIfItIsUsedOftenAndThatAlignsIt) {
  const auto kinds = [](int depth, int rows, int columns) {
    return fuse_and_check(text("x: f16[n,s,{0},{1}]; w: f16[{2},{0}]; return matmul(transpose(x, order=[0,1,3,2]), w)",
                               depth, rows, columns),
                          {{{"n", 1}, {"s", 1}}})
        .kinds();
  };
  EXPECT_EQ(kinds(8, 33, 515), "loop matmul");
  EXPECT_EQ(kinds(8, 40, 515), "matmul");
  EXPECT_EQ(kinds(9, 33, 515), "matmul");
  EXPECT_EQ(kinds(8, 333, 51), "matmul");
}

TEST(AttentionProblem, ReadsMergedProjectionsInPlace) {
  const Fused fused = fuse_and_check(R"(x: f32[n,s,8]; w: f32[24,8]; mask: f32[n,1,1,s]; all = matmul(x, w)
      q = reshape(slice(all, shape=[n,s,8], starts=[0,0,0], steps=[1,1,1]), shape=[n,s,2,4])
      k = reshape(slice(all, shape=[n,s,8], starts=[0,0,8], steps=[1,1,1]), shape=[n,s,2,4])
      v = reshape(slice(all, shape=[n,s,8], starts=[0,0,16], steps=[1,1,1]), shape=[n,s,2,4])
      return matmul(reshape(attention(q, k, v, mask), shape=[n,s,8]), w))",
                                     kProblemSizes);
  ASSERT_EQ(fused.kinds(), "matmul attention matmul");
  const AttentionProblem& attention = *fused.steps[1].as<AttentionProblem>();
  EXPECT_THAT(attention.v.strides, ElementsAre(kS * 24, 24, 4, 1));
  EXPECT_EQ(attention.v.offset, 16);
  EXPECT_THAT(attention.mask->strides, ElementsAre(kS, 0, 0, 1));
}

TEST(PrimitiveProblem, HasAnInputForEachOperand) {
  const Fused fused = fuse_and_check("x: i64[4]; return scatter(x, x, x, from=[-1])");
  EXPECT_EQ(fused.step().kind(), "scatter");
  EXPECT_EQ(fused.step().inputs.size(), 3);
}

TEST(SimpleEpilogue, KnowsTheActivationsOfLibraries) {
  EXPECT_EQ(simple_epilogue_of("y").value().activation, Activation::kNone);
  EXPECT_EQ(simple_epilogue_of("max(0, y)").value().activation, Activation::kRelu);
  EXPECT_EQ(simple_epilogue_of("gelu(y)").value().activation, Activation::kGelu);
  EXPECT_EQ(simple_epilogue_of("mul(sigmoid(y), y)").value().activation, Activation::kSilu);
  const SimpleEpilogue clamp = simple_epilogue_of("min(max(add(r, y), 0), 6)").value();
  EXPECT_EQ(clamp.activation, Activation::kClamp);
  EXPECT_EQ(clamp.clamp_high, 6);
  EXPECT_TRUE(clamp.bias && clamp.residual);
}

TEST(SimpleEpilogue, DeclinesNearMisses) {
  for (const char* result : {"max(y, 1)", "add(y, b)", "add(y, p)", "add(max(y, 0), r)", "mul(sigmoid(p), y)",
                             "cast(y, to=f32)", "transpose(y, order=[1,0,2])", "y, exp(y)"}) {
    EXPECT_FALSE(simple_epilogue_of(result)) << result;
  }
}

std::optional<loop::ScaledEpilogue> scaled_epilogue_of(std::string_view result) {
  const Fused fused =
      fuse_and_check(text("x: u8[n,s,3]; w: i8[4,3]; a: f32[1,1,4]; b: f32[1,1,4]; r: u8[n,s,4];"
                          "p = cast(matmul(x, w), to=f32); y = add(mul(p, a), b); z = cast(r, to=f32); return {}",
                          result),
                     kProblemSizes);
  return loop::recognise_scaled_epilogue(fused.step().as<MatMulProblem>()->epilogue.program);
}

TEST(ScaledEpilogue, KnowsAResidualAndAGrid) {
  const loop::ScaledEpilogue found =
      scaled_epilogue_of("cast(min(max(add(round(add(mul(sub(z, 7), 0.5), y)), 3), 3), 255), to=u8)").value();
  ASSERT_EQ(found.stages.size(), 1);
  const loop::ScaledEpilogue::Stage& stage = found.stages.front();
  EXPECT_TRUE(found.has_integer_sums && stage.scale.input && stage.shift.input && stage.residual);
  EXPECT_EQ(stage.residual_zero, 7);
  EXPECT_EQ(stage.residual_factor, 0.5);
  EXPECT_EQ(found.grid.value().zero, 3);
  EXPECT_EQ(scaled_epilogue_of("mul(p, 2)").value().stages.front().scale.constant, 2);
}

TEST(ScaledEpilogue, StartsAStageAfterAnActivationOrWhereTheOrderDiffers) {
  for (const auto& [result, stages] : {std::pair{"cast(min(max(y, 0), 6), to=f16)", 1},
                                       {"mul(add(p, b), a)", 2},
                                       {"add(mul(y, sigmoid(y)), z)", 2},
                                       {"mul(sub(gelu(y), b), a)", 3}}) {
    EXPECT_EQ(scaled_epilogue_of(result).value().stages.size(), stages) << result;
  }
}

TEST(ScaledEpilogue, DeclinesNearMisses) {
  for (const char* result :
       {"add(y, sub(7, z))", "sub(b, y)", "mul(y, sigmoid(p))", "cast(min(max(y, 0), 255), to=u8)",
        "cast(min(max(round(y), 0), 255), to=i8)", "cast(min(max(round(div(2, y)), 0), 255), to=u8)",
        "cast(min(max(round(div(y, -2)), 0), 255), to=u8)", "cast(min(max(add(round(y), 0.5), 0), 255), to=u8)"}) {
    EXPECT_FALSE(scaled_epilogue_of(result)) << result;
  }
}

TEST(Problem, IsNamedByAnIdentifier) {
  EXPECT_EQ(fuse_and_check(R"(x: f32[2]; y = exp(x) from ["/a.0/*/b\"\xff"]; return y)").step().name, "loop_a_0_b");
}

}  // namespace
}  // namespace temper::testing
