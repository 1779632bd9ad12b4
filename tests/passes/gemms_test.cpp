#include <gtest/gtest.h>

#include "passes/expect.h"

namespace temper::testing {
namespace {

TEST(Gemms, InvertsSubtractionAndDivision) {
  expect_rewrite("invert_channel_constant", "x: f32[2,2]; y: f32[2,2]; return div(sub(matmul(x, y), 3), f32[1,2]{2,4})",
                 "x: f32[2,2]; y: f32[2,2]; return mul(add(matmul(x, y), -3), f32[1,2]{0.5,0.25})");
  expect_no_rewrite("invert_channel_constant", "x: f32[2,2]; return div(matmul(x, x), f32[1,2]{2,0}), div(x, 3)");
}

TEST(Gemms, SplitsAWideTransposedConvByPhase) {
  expect_rewrite(
      "split_transposed_conv_by_phase",
      "x: f32[n,4,1]; return conv_transpose(x, f32[1,5,1]{1,2,3,4,5}, strides=[5], pads_before=[2], pads_after=[-7])",
      R"(x: f32[n,4,1]; y = reshape(conv(x, f32[5,1,1]{1,2,3,4,5}), shape=[n,4,5,1])
                    return reindex(y, 0, shape=[n,25,1], index=[@0,floordiv(@1+2,5),mod(@1+2,5),@2]))");
  expect_optimised("x: f32[n,3,4,2]; w: f32[3,7,4,2]; return conv_transpose(x, w, strides=[3,3], pads_before=[2,0])",
                   "conv reindex conv reindex add conv reindex add conv reindex add");
  expect_no_rewrite("split_transposed_conv_by_phase",
                    "x: f32[1,4,1]; return conv_transpose(x, f32[1,2,1]{1,2}, strides=[2])");
}

TEST(Gemms, MixChannelsBeforePixelsAreEnlarged) {
  expect_optimised(R"(x: f32[n,2,32]; y: f32[n,4,3]; w: f32[5,1,35]
    return conv(concat(y, reindex(x, shape=[n,4,32], index=[@0,floordiv(@1,2),@2]), axis=2), w))",
                   "matmul reindex matmul add");
  // A linear interpolation, after a layer that widens and has a bias.
  expect_optimised(R"(x: f32[1,2,3]; w: f32[32,3]; wb: f32[1,1,32]; w2: f32[5,32]; y = add(matmul(x, w), wb)
    a = gather(y, i64[1,4,1]{0,0,0,1}, shape=[1,4,32], from=[0,-1,2]); b = gather(y, i64[1,4,1]{0,1,1,1}, shape=[1,4,32], from=[0,-1,2])
    return matmul(add(mul(a, f32[1,4,1]{0.5,0.75,0.25,0.5}), mul(b, f32[1,4,1]{0.5,0.25,0.75,0.5})), w2))",
                   "matmul add gather mul gather mul add");
  for (const std::string_view near_miss :
       {"reindex(x, shape=[4,32], index=[floordiv(@0,2),31-@1])", "reindex(x, 1, shape=[4,32], index=[@0,@1])",
        "add(reindex(x, shape=[4,32], index=[floordiv(@0,2),@1]), 1)", "reindex(x, shape=[2,32], index=[1-@0,@1])"})
    expect_no_rewrite("multiply_before_enlarging",
                      "x: f32[2,32]; w: f32[5,32]; return matmul(" + std::string(near_miss) + ", w)");
}

TEST(Gemms, OfAGatedUnitAreSplit) {
  const std::string halves = R"(x: f32[n,3]; w: f32[4,3]; wb: f32[1,4]; y = add(matmul(x, w), wb)
    a = slice(y, shape=[n,2], starts=[0,0], steps=[1,1]); g = slice(y, shape=[n,2], starts=[0,2], steps=[1,1]);)";
  expect_optimised(halves + "return mul(a, gelu(g))", "matmul add gelu matmul add mul");
  expect_optimised(halves + "return mul(mul(a, sigmoid(a)), g)", "matmul add sigmoid mul matmul add mul");
  expect_no_rewrite("split_gated_layer", halves + "return mul(a, gelu(g)), y");
  expect_no_rewrite("split_gated_layer", halves + "return mul(a, gelu(a)), g");
}

TEST(Gemms, MergesBiases) {
  expect_rewrite("merge_biases", "x: f32[2,2]; return add(add(matmul(x, x), f32[1,2]{1,2}), 3)",
                 "x: f32[2,2]; return add(matmul(x, x), f32[1,2]{4,5})");
  expect_no_rewrite("merge_biases", "x: f32[2,2]; y = add(matmul(x, x), 1); return add(y, 3), y");
  expect_no_rewrite("merge_biases", "x: f32[2,2]; return add(add(matmul(x, x), 12582912), -12582912)");
}

TEST(Gemms, FoldsAScaleIntoWeightsAndBias) {
  expect_rewrite("fold_scale_into_weights",
                 "x: f32[n,2]; return mul(add(matmul(x, f32[2,2]{1,2,3,4}), 1), f32[1,2]{2,3})",
                 "x: f32[n,2]; return add(matmul(x, f32[2,2]{2,4,9,12}), f32[1,2]{2,3})");
  expect_no_rewrite("fold_scale_into_weights", "x: f32[2,2]; w: f32[2,2]; return mul(matmul(x, w), f32[2,1]{2,3})");
  expect_no_rewrite("fold_scale_into_weights", "x: f32[2,2]; w: f32[2,2]; y = matmul(x, w); return mul(y, 2), y");
}

TEST(Gemms, FoldsNoScaleThatTakesWeightsOutOfRange) {
  for (const char* graph :
       {"mul(matmul(x, f32[2,2]{1,2,1e25,4}), 1e20)", "mul(matmul(x, f32[2,2]{1,2,1e-25,0}), 1e-20)",
        "mul(add(matmul(x, f32[2,2]{1,2,3,4}), -1e25), 1e20)"}) {
    expect_no_rewrite("fold_scale_into_weights", text("x: f32[n,2]; return {}", graph));
  }
}

TEST(Gemms, FoldsTwoBatchNormsIntoSharedWeights) {
  expect_optimised(R"(x: f32[1,5,5,4]; y: f32[1,5,5,4]; w: f32[6,3,3,2]; w1: f32[1,1,1,6]; w2: f32[1,1,1,6]
      features = add(mul(sub(conv(x, w, groups=2), w1), w2), w1)
      return features, max(features, 0), add(div(conv(y, w, groups=2), w1), w2),
             mul(conv_transpose(x, w, groups=2, strides=[2,2]), w2))",
                   "conv add max conv add conv_transpose");
}

TEST(Gemms, DropsTheBatchAxesOfWeights) {
  expect_rewrite("drop_weight_batch", "x: f32[n,3,2]; return matmul(x, f32[1,1,2]{1,2})",
                 "x: f32[n,3,2]; return matmul(x, f32[1,2]{1,2})");
  expect_no_rewrite("drop_weight_batch", "x: f32[2,3,2]; w: f32[2,1,2]; return matmul(x, w)");
}

TEST(Gemms, FlattensInTheOrderOfTheInput) {
  expect_rewrite(
      "fold_transpose_into_weights",
      "x: f32[n,2,3]; return matmul(reshape(transpose(x, order=[0,2,1]), shape=[n,6]), f32[1,6]{1,2,3,4,5,6})",
      "x: f32[n,2,3]; return matmul(reshape(x, shape=[n,6]), f32[1,6]{1,3,5,2,4,6})");
  expect_no_rewrite("fold_transpose_into_weights",
                    "x: f32[2,2,3]; w: f32[1,6]; return matmul(reshape(transpose(x, order=[1,0,2]), shape=[2,6]), w)");
}

TEST(Gemms, PadsInsideTheConvolution) {
  constexpr std::string_view kInputs = "x: f32[1,4,4,2]; k: f32[3,3,3,2]";
  const auto padded = [&](int fill) {
    return text("{}; return conv(reindex(x, {}, shape=[1,5,7,2], index=[@0,@1,@2-1,@3]), k, pads_before=[1,0])",
                kInputs, fill);
  };
  expect_rewrite("fold_pad_into_conv", padded(0),
                 text("{}; return conv(x, k, pads_before=[1,1], pads_after=[1,2])", kInputs));
  expect_no_rewrite("fold_pad_into_conv", padded(1));
}

TEST(Gemms, PadsInsideThePool) {
  const auto padded = [&](std::string_view kind) {
    return text("x: f32[1,4,2]; return pool(reindex(x, 0, shape=[1,5,2], index=[@0,@1-1,@2]), kind={}, kernel=[2])",
                kind);
  };
  expect_rewrite("fold_pad_into_pool", padded("average"),
                 "x: f32[1,4,2]; return pool(x, kind=average, kernel=[2], pads_before=[1])");
  expect_no_rewrite("fold_pad_into_pool", padded("max"));
}

TEST(Siblings, MergesProjectionsWithAndWithoutBias) {
  expect_optimised(R"(x: f32[n,8]; w1: f32[4,8]; w2: f32[6,8]; wb: f32[1,6]
      return reshape(matmul(x, w1), shape=[n,2,2]), reshape(add(matmul(x, w2), wb), shape=[n,2,3]))",
                   "matmul add slice slice");
}

TEST(Siblings, MergesConvolutionsOfOneGeometry) {
  expect_optimised(R"(x: f32[1,4,4,2]; w1: f32[3,3,3,2]; w2: f32[2,3,3,2]; w3: f32[2,3,3,2]
      return reshape(conv(x, w1), shape=[12]), reshape(conv(x, w2), shape=[8]), reshape(conv(x, w3, strides=[2,2]), shape=[2]))",
                   "conv slice slice conv");
}

TEST(Siblings, KeepTheirEpilogues) {
  expect_optimised("x: f32[n,8]; w1: f32[4,8]; w2: f32[4,8]; return mul(tanh(matmul(x, w1)), matmul(x, w2))",
                   "matmul tanh matmul mul");
}

constexpr std::string_view kBlock = R"(x: f32[n,5,4]; w: f32[4,4]; wb: f32[1,1,4]
    y = layer_norm(add(add(matmul(layer_norm(x, axes=[1]), w), wb), x), axes=[2])
    return slice(y, shape=[n,1,4], starts=[0,2,0], steps=[1,1,1]))";

TEST(UnusedRows, AreNotComputed) { expect_optimised(kBlock, "layer_norm slice matmul add slice add layer_norm"); }

TEST(UnusedRows, AreComputedIfAnythingElseReadsThem) {
  expect_optimised(text("{}, y", kBlock), "layer_norm matmul add add layer_norm slice");
}

}  // namespace
}  // namespace temper::testing
