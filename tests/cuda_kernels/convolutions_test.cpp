// The forms of convolution that both general GEMM kernels take.
#include <gmock/gmock.h>

#include <limits>

#include "cuda_kernels/check_kernel.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

class AnyGemm : public ::testing::TestWithParam<std::string_view> {
 protected:
  static void check(const Convolution& conv, std::vector<Bindings> sizes = {{}}) {
    check_kernel(GetParam(), {.graph = conv.graph(), .sizes = std::move(sizes)});
  }

  static Convolution transposed(Convolution conv) {
    conv.op = "conv_transpose";
    return conv;
  }
};

INSTANTIATE_TEST_SUITE_P(, AnyGemm, ::testing::Values("hopper_gemm", "warp_gemm"),
                         [](const auto& test) { return std::string(test.param); });

/// Convolutions of 40 channels from the middle of a pixel. Those on either side are NaN, which no padding of K may
/// meet.
std::string graph_on_slice(std::string_view conv, std::string_view weights) {
  return text(R"(x: f16[n,7,9,40]; s: f16[n,7,9,8]; w: f16[{}]
    y = tanh(x); side = sqrt(sub(s, 2)); return {}, concat(side, y, exp(side), axis=3))",
              weights, conv);
}

TEST_P(AnyGemm, ReadsASliceOfChannelsInPlace) {
  const std::vector<Bindings> sizes = {{{"n", 3}}, {{"n", 1}}};
  check_kernel(GetParam(), {graph_on_slice("conv(y, w, pads_before=[1,1], pads_after=[1,1])", "24,3,3,40"), {}, sizes});
  check_kernel(GetParam(), {graph_on_slice("conv(y, w, groups=5)", "40,3,3,8"), {}, sizes});
}

TEST(DepthwiseConvOfASlice, ReadsItInPlace) {
  check_kernel("depthwise_conv",
               {graph_on_slice("conv(y, w, groups=40, pads_before=[1,1])", "40,3,3,1"), {}, {{{"n", 2}}}});
}

TEST_P(AnyGemm, InterleavesThePhasesOfATransposedConvolution) {
  check(transposed({"n,h,9", 40, 24, "4,4", "strides=[2,2], pads_before=[1,1], pads_after=[1,1]"}),
        {{{"n", 3}, {"h", 7}}, {{"n", 1}, {"h", 1}}});
}

TEST_P(AnyGemm, TransposesWithUnevenPhasesAndOutputPadding) {
  check(transposed({"2,6,7", 16, 3, "3,5", "strides=[2,3], pads_before=[1,4], pads_after=[0,-2]"}));
}

TEST_P(AnyGemm, TransposesWithDilationsAndAKernelShorterThanItsStride) {
  check(transposed({"2,6,7", 8, 10, "3,3", "strides=[2,2], dilations=[4,3], pads_before=[-3,2], pads_after=[1,0]"}));
  check(transposed({"2,50", 24, 8, "2", "strides=[3]"}));
}

TEST_P(AnyGemm, TransposesWithAStrideOfOne) {
  check(transposed({"2,6,7", 8, 16, "3,2", "dilations=[1,2], pads_before=[1,3], pads_after=[0,0]"}));
}

TEST_P(AnyGemm, TransposesVolumesAndAddsAResidual) {
  check_kernel(GetParam(), {"x: f16[2,3,4,5,16]; w: f16[12,2,3,2,16]; r: f16[2,6,8,5,12];"
                            "return add(conv_transpose(x, w, strides=[2,2,1], pads_before=[0,1,1]), r)"});
}

TEST_P(AnyGemm, TransposesInGroups) {
  const std::string window = "strides=[2,2], pads_before=[1,1], pads_after=[1,1]";
  check(transposed({"2,5,6", 48, 20, "4,4", window, 2}));
  check(transposed({"2,5,6", 64, 64, "4,4", window, 64}));
}

TEST_P(AnyGemm, MergesNarrowGroups) {
  check({.image = "n,9,11", .channels = 128, .columns = 128, .groups = 32}, {{{"n", 3}}, {{"n", 1}}});
  check({.image = "2,9,11", .channels = 32, .columns = 96, .groups = 32});
}

TEST_P(AnyGemm, KeepsToGroupsThatEndInsideATile) {
  check({"2,9,11", 72, 66, "3,3", "strides=[2,1], pads_before=[1,1], pads_after=[1,1]", 3});
  check({"2,9,11", 272, 400, "1,1", "strides=[1,1]", 2, "bf16"});
}

/// An image of that shape with one NaN and one infinity.
Tensors with_specials(DType dtype, const Ints& shape) {
  Tensor x = random_tensor(dtype, shape, 1);
  store_double(dtype, x.data(), checked_product(shape) / 3 + 1, std::numeric_limits<double>::quiet_NaN());
  store_double(dtype, x.data(), checked_product(shape) / 4 * 3 + 24, -std::numeric_limits<double>::infinity());
  return {x};
}

TEST_P(AnyGemm, KeepsNansOutOfOtherGroupsAndOtherPixels) {
  for (const auto& [weights, op] :
       {std::pair<std::string_view, std::string_view>("48,3,3,4", "conv(x, w, groups=12, pads_before=[1,0])"),
        {"20,3,3,24", "conv(x, w, groups=2, strides=[1,2])"},
        {"12,3,2,48", "conv_transpose(x, w, strides=[2,3], pads_before=[1,0])"},
        {"24,2,3,8", "conv_transpose(x, w, groups=6, strides=[2,2], dilations=[3,1])"}}) {
    check_kernel(GetParam(), {.graph = text("x: f16[2,9,11,48]; w: f16[{}]; return {}", weights, op),
                              .inputs = with_specials(DType::kF16, {2, 9, 11, 48})});
  }
}

TEST(HopperGemm, KeepsNansOutOfOtherGroupsUnderSplitK) {
  check_kernel("hopper_gemm", {.graph = "x: f32[2,9,11,48]; w: f32[48,3,3,4]; return conv(x, w, groups=12)",
                               .configs = {"merged_groups=4,m=64,n=16,k=16,warpgroups=1,ping_pong=1,taps=3,split_k=3,"
                                           "multicast=1,stages=2,b_stages=2,blocks=1"},
                               .inputs = with_specials(DType::kF32, {2, 9, 11, 48})});
}

TEST(StemConv, KeepsTheSignOfAnInfinity) {
  check_kernel("stem_conv", {.graph = "x: f16[2,20,19,3]; w: f16[16,3,3,3]; return conv(x, w)",
                             .inputs = with_specials(DType::kF16, {2, 20, 19, 3})});
}

TEST_P(AnyGemm, ConvolvesVolumes) {
  check({"n,d,6,9", 72, 40, "3,2,3", "strides=[2,1,1], dilations=[1,2,1], pads_before=[1,0,2], pads_after=[0,1,1]"},
        {{{"n", 2}, {"d", 7}}, {{"n", 1}, {"d", 2}}});
}

TEST_P(AnyGemm, ConvolvesWithALongKernelInGroups) {
  check({"2,300", 32, 32, "128", "pads_before=[64], pads_after=[64]", 2});
}

TEST_P(AnyGemm, RunsAFilterBankOverAWaveform) {
  check({"2,4000", 1, 50, "400", "strides=[160], pads_before=[240], pads_after=[7]"});
}

TEST(WarpGemm, TakesGroupsThatAreNotAligned) {
  check_kernel("warp_gemm", {Convolution{.image = "2,9,11", .channels = 135, .columns = 21, .groups = 3}.graph()});
}

TEST(WarpGemm, CompilesTransposedGroupsForEachArchitecture) {
  const Convolution conv{"1,3,5,6", 32, 32, "2,4,4", "strides=[2,2,2]", 4, "f16", "conv_transpose"};
  expect_compiles("warp_gemm", conv.graph(), {80, 87, 89, 120});
}

TEST(WarpGemm, LeavesATransposedConvolutionOfFewTapsToALoop) {
  const Convolution conv{"1,4,4", 8, 8, "1,1", "strides=[9,9]", 1, "f16", "conv_transpose"};
  EXPECT_THAT(objection("warp_gemm", conv.graph()), ::testing::HasSubstr("too few of its taps"));
}

}  // namespace
}  // namespace temper::testing
