// The GEMMs and convolutions that run on every GPU from Turing on.
#include <gmock/gmock.h>

#include "cuda_kernels/check_kernel.h"

namespace temper::testing {
namespace {

using ::testing::HasSubstr;

const std::vector<int> kOtherArchitectures = {75, 80, 87, 89, 120};
constexpr std::string_view kUnevenWindow = "strides=[2,3], dilations=[2,1], pads_before=[3,0], pads_after=[1,2]";

TEST(WarpGemm, HandlesPartialTilesInEveryDirection) {
  check_kernel("warp_gemm", {linear_graph("n", 200, 328),
                             {"m=128,n=128,k=32,m_warps=2,n_warps=2,k_warps=1,stages=3",
                              "m=32,n=64,k=128,m_warps=1,n_warps=2,k_warps=4,stages=2"},
                             {{{"n", 77}}, {{"n", 1}}, {{"n", 129}}}});
}

TEST(WarpGemm, MultipliesOneRowInBf16) { check_kernel("warp_gemm", {linear_graph("1", 91, 1028, "bf16")}); }

TEST(WarpGemm, ConvolvesAnyNumberOfChannels) {
  for (const int channels : {5, 6}) {
    check_kernel("warp_gemm", {Convolution{"n,h,14", channels, 22, "3,2", std::string(kUnevenWindow)}.graph(),
                               {},
                               {{{"n", 3}, {"h", 11}}, {{"n", 1}, {"h", 2}}}});
  }
}

TEST(WarpGemm, EmbedsPatches) {
  check_kernel("warp_gemm", {Convolution{"2,12,20", 3, 48, "4,4", "strides=[4,4]"}.graph()});
}

TEST(WarpGemm, CompilesForEachArchitecture) {
  expect_compiles("warp_gemm", Convolution{"1,9,9", 16, 16}.graph(), kOtherArchitectures);
  EXPECT_THAT(objection("warp_gemm", linear_graph("8", 8, 8, "bf16"), 75), HasSubstr("compute capability 8.0"));
  EXPECT_THAT(objection("warp_gemm", linear_graph("8", 8, 64, "f32"), 75), HasSubstr("compute capability 8.0"));
}

TEST(StemConv, HandlesImagesThatEndInsideATile) {
  const Convolution conv{"n,h,45", 3, 72, "7,7", "strides=[2,2], pads_before=[3,3], pads_after=[3,3]"};
  check_kernel("stem_conv", {conv.graph(), {}, {{{"n", 2}, {"h", 37}}, {{"n", 1}, {"h", 1}}}});
}

TEST(StemConv, TakesTileAfterTile) {
  check_kernel("stem_conv", {Convolution{"3,70,70", 1, 10}.graph(), {"height=4,width=16,n=16,warps=4,blocks=1"}});
}

TEST(StemConv, ConvolvesFourChannelsOfBf16WithAnUnevenWindow) {
  check_kernel("stem_conv", {Convolution{"2,19,50", 4, 33, "3,2", std::string(kUnevenWindow), 1, "bf16"}.graph()});
}

TEST(StemConv, ConvolvesVideo) {
  const Convolution conv{"2,5,13,37", 3, 24, "3,5,3",
                         "strides=[2,2,1], dilations=[2,1,1], pads_before=[2,2,1], pads_after=[1,2,0]"};
  check_kernel("stem_conv", {conv.graph()});
}

TEST(StemConv, CompilesForEachArchitecture) {
  expect_compiles("stem_conv", Convolution{"1,9,9", 3, 16}.graph(), kOtherArchitectures);
}

TEST(DepthwiseConv, HandlesImagesThatEndInsideATile) {
  check_kernel("depthwise_conv", {Convolution{.image = "n,h,13", .channels = 24, .columns = 24, .groups = 24}.graph(),
                                  {"height=1,width=1,lanes=8,passes=1", "height=4,width=2,lanes=4,passes=1"},
                                  {{{"n", 2}, {"h", 11}}, {{"n", 1}, {"h", 1}}}});
}

TEST(DepthwiseConv, ConvolvesBf16WithALargeUnevenWindow) {
  check_kernel("depthwise_conv",
               {Convolution{"2,19,21", 10, 10, "7,8", std::string(kUnevenWindow), 10, "bf16"}.graph()});
}

TEST(DepthwiseConv, LoopsOverTheLinesOfALargeKernel) {
  const Convolution conv{
      "n,h,19", 12, 12, "13,11", "strides=[2,1], dilations=[1,2], pads_before=[6,9], pads_after=[7,10]", 12};
  check_kernel("depthwise_conv", {conv.graph(),
                                  {"height=1,width=8,lanes=2,passes=13", "height=1,width=7,lanes=4,passes=13"},
                                  {{{"n", 2}, {"h", 17}}, {{"n", 1}, {"h", 1}}}});
}

TEST(DepthwiseConv, ConvolvesVolumesOfF32) {
  const Convolution conv{
      "2,5,6,7", 12,   12, "3,2,3", "strides=[2,1,1], dilations=[1,2,1], pads_before=[1,0,1], pads_after=[2,1,1]",
      12,        "f32"};
  check_kernel("depthwise_conv",
               {conv.graph(), {"height=2,width=2,lanes=4,passes=1", "height=1,width=4,lanes=1,passes=6"}});
}

TEST(DepthwiseConv, AddsAResidual) {
  check_kernel("depthwise_conv", {"x: f16[2,7,9,16]; w: f16[16,5,5,1]; return add(conv(x, w, pads_before=[2,2], "
                                  "pads_after=[2,2], groups=16), x)"});
}

TEST(DepthwiseConv, CompilesForEachArchitecture) {
  Convolution conv{.image = "1,9,9", .channels = 8, .columns = 8, .groups = 8};
  expect_compiles("depthwise_conv", conv.graph(), kOtherArchitectures);
  conv.columns = 16;
  EXPECT_THAT(objection("depthwise_conv", conv.graph()), HasSubstr("one output channel for each input channel"));
}

}  // namespace
}  // namespace temper::testing
