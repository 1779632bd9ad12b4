#include <gmock/gmock.h>

#include "backends/cuda/kernels/chained_gemm.h"
#include "cuda_kernels/check_kernel.h"
#include "ir/text.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr std::string_view kChain = "hopper_chained_gemm";
constexpr std::string_view kGemmSum = "hopper_gemm_sum";
constexpr std::string_view kPooledConv = "hopper_pooled_conv";

std::string chained(const cuda::ChainScheme::Tiling& tiling) { return cuda::config_of(tiling); }
std::string one_gemm(const cuda::HopperGemm::Tiling& tiling) { return cuda::config_of(tiling); }

/// A residual block from its 3x3 convolution on, and the first layer of the next.
std::string residual_block(std::string_view image) {
  return text(
      "x: f16[{0},24]; r: f16[{0},136]; w: f16[40,3,3,24]; bias: f16[1,1,1,40]; w2: f16[136,1,1,40];"
      "bias2: f16[1,1,1,136]; w3: f16[44,1,1,136];"
      "y = max(add(conv(x, w, pads_before=[1,1], pads_after=[1,1]), bias), 0);"
      "wide = max(add(add(conv(y, w2), bias2), r), 0); return conv(wide, w3), wide",
      image);
}

TEST(ChainedGemm, TakesThreeLayersAtAnySizeAndStoresTheMiddle) {
  check_kernel(kChain,
               {residual_block("n,h,w"),
                {chained({.ping_pong = 3, .slots = 3, .k = 32, .taps = 3, .stages = 4, .b_stages = 3}),
                 chained({.warpgroups = 2, .chunk = 32, .slots = 2, .k = 32, .stages = 3, .b_stages = 3})},
                {{{"n", 2}, {"h", 9}, {"w", 11}}, {{"n", 1}, {"h", 1}, {"w", 1}}, {{"n", 3}, {"h", 101}, {"w", 97}}}});
}

TEST(ChainedGemm, AddsAShortcutToTheMiddleAndStoresTheHead) {
  check_kernel(kChain, {"x: bf16[2,13,9,16]; r: bf16[2,7,5,24]; w: bf16[64,3,3,16]; w2: bf16[100,1,1,64];"
                        "bias2: bf16[1,1,1,100]; w3: bf16[100,1,1,24];"
                        "y = max(conv(x, w, strides=[2,2], pads_before=[1,1], pads_after=[1,1]), 0);"
                        "return max(add(add(conv(y, w2), bias2), conv(r, w3)), 0), y",
                        {chained({.chunk = 64, .slots = 2, .k = 16, .stages = 4, .b_stages = 4})}});
}

TEST(ChainedGemm, TakesAnMlp) {
  check_kernel(kChain, {"x: f16[n,64]; w: f16[296,64]; bias: f16[1,296]; w2: f16[64,296];"
                        "return add(matmul(gelu(add(matmul(x, w), bias)), w2), x)",
                        {chained({.warpgroups = 2, .chunk = 128, .slots = 2})},
                        {{{"n", 101}}, {{"n", 1}}, {{"n", 20'001}}}});
}

TEST(ChainedGemm, ReportsAnOverflowThatALaterLayerHides) {
  expect_overflow_reported(kChain,
                           "x: f16[9,32]; w: f16[64,32]; w2: f16[16,64];"
                           "return tanh(matmul(max(mul(matmul(x, w), 8), 0), w2))");
}

TEST(GemmSum, AddsAStridedShortcutAtAnySize) {
  check_kernel(
      kGemmSum,
      {"x: f16[n,9,11,72]; y: f16[n,5,6,24]; w: f16[88,1,1,24]; bias: f16[1,1,1,88]; w2: f16[88,3,3,72];"
       "bias2: f16[1,1,1,88]; first = add(conv(y, w), bias);"
       "return max(add(first, add(conv(x, w2, strides=[2,2], pads_before=[1,1], pads_after=[1,1]), bias2)), 0)",
       {one_gemm({.n = 32, .split_k = 8}), one_gemm({.m = 128, .n = 48, .ping_pong = 2})},
       {{{"n", 3}}, {{"n", 1}}, {{"n", 601}}}});
}

TEST(GemmSum, DeclinesWhatIsNoSumOfTheSums) {
  const auto reason = [](std::string_view result) {
    return objection(kGemmSum, text("x: f16[9,32]; y: f16[9,16]; w: f16[24,32]; w2: f16[24,16]; {}", result));
  };
  EXPECT_EQ(reason("a = matmul(x, w); return add(matmul(y, w2), a)"), "");
  for (const std::string_view result :
       {"a = max(matmul(x, w), 0); return add(matmul(y, w2), a)",
        "a = matmul(x, w); return add(max(matmul(y, w2), 0), a)",
        "a = matmul(x, w); return mul(add(matmul(y, w2), a), a)", "a = matmul(x, w); return sub(matmul(y, w2), a)"})
    EXPECT_THAT(reason(result), ::testing::HasSubstr("does not just add")) << result;
}

std::string pooled_graph(std::string_view image, std::string_view dtype, std::string_view pool) {
  return text(
      "x: {0}[{1},24]; w: {0}[72,3,3,24]; bias: {0}[1,1,1,72];"
      "y = add(conv(x, w, pads_before=[1,1], pads_after=[1,1]), bias); return {2}",
      dtype, image, pool);
}

TEST(PooledConv, IgnoresPaddingAtAnySize) {
  check_kernel(kPooledConv,
               {pooled_graph("n,h,w", "f16", "pool(y, kernel=[2,2], strides=[2,2], pads_after=[1,1])"),
                {one_gemm({.m = 256, .n = 32, .k = 32, .warpgroups = 2, .taps = 3})},
                {{{"n", 2}, {"h", 9}, {"w", 11}}, {{"n", 1}, {"h", 1}, {"w", 1}}, {{"n", 3}, {"h", 70}, {"w", 66}}}});
}

TEST(PooledConv, StoresAllOfAConvolutionThatIsUsedElsewhere) {
  check_kernel(kPooledConv, {pooled_graph("3,15,13", "bf16", "pool(y, kernel=[2,2], strides=[2,2]), y"),
                             {one_gemm({.m = 128, .n = 96, .k = 32})}});
}

TEST(PooledConv, DeclinesWindowsThatOverlapOrAreShifted) {
  for (const std::string_view window :
       {"strides=[1,1]", "strides=[2,2], pads_before=[1,0]", "dilations=[1,2], strides=[2,2]"})
    EXPECT_THAT(objection(kPooledConv, pooled_graph("3,16,14", "f16", text("pool(y, kernel=[2,2], {})", window))),
                ::testing::HasSubstr("do not lie side by side"));
}

}  // namespace
}  // namespace temper::testing
