#include "backends/cuda/kernels/hopper_gemm.h"

#include <gmock/gmock.h>

#include "cuda_kernels/check_kernel.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

using ::testing::HasSubstr;
using Tiling = cuda::HopperGemm::Tiling;
constexpr std::string_view kHopperGemm = "hopper_gemm";

std::string config(const Tiling& tiling) { return cuda::config_of(tiling); }

TEST(HopperGemm, HandlesPartialTilesInEveryDirection) {
  check_kernel(kHopperGemm, {linear_graph("n", 200, 328),
                             {config({.n = 48}), config({.m = 192, .n = 192, .warpgroups = 3})},
                             {{{"n", 77}}, {{"n", 1}}, {{"n", 193}}}});
}

TEST(HopperGemm, AddsUpASplitKAcrossACluster) {
  check_kernel(kHopperGemm, {linear_graph("70", 72, 520),
                             {config({.split_k = 3}), config({.n = 16, .split_k = 8}),
                              config({.m = 128, .n = 96, .warpgroups = 2, .split_k = 2})}});
}

// More tiles than there are multiprocessors, so that each block takes several.
TEST(HopperGemm, TakesTileAfterTile) {
  check_kernel(kHopperGemm, {linear_graph("9001", 96, 40),
                             {config({.n = 16, .k = 16, .ping_pong = 2, .stages = 4, .b_stages = 4}),
                              config({.n = 32, .k = 32, .stages = 3, .b_stages = 2}),
                              config({.m = 128, .n = 32, .k = 16, .ping_pong = 2, .multicast = 2})}});
}

TEST(HopperGemm, LeavesOutMaskedRows) {
  const auto check = [](int64_t rows, int64_t period, int64_t needed, std::vector<std::string> configs) {
    std::vector<double> mask(rows);
    for (int64_t row = 0; row < rows; ++row) mask[row] = (row + 7) % period < needed ? 1 : 0;
    check_kernel(kHopperGemm, {.graph = "x: f16[n,24]; m: bool[n,1]; r: f16[n,40]; w: f16[40,24];"
                                        "return select(m, add(matmul(x, w), r), 0)",
                               .configs = std::move(configs),
                               .sizes = {{{"n", rows}}},
                               .inputs = Tensors{random_tensor(DType::kF16, {rows, 24}, 1),
                                                 tensor_of_doubles(DType::kBool, {rows, 1}, mask),
                                                 random_tensor(DType::kF16, {rows, 40}, 2)}});
  };
  check(20'011, 301, 90,
        {config({.n = 16, .k = 16, .ping_pong = 2, .stages = 4, .b_stages = 4}),
         config({.m = 128, .n = 32, .k = 16, .warpgroups = 2, .multicast = 2})});
  if (IsSkipped()) return;
  check(77, 1, 0, {config({.n = 48, .k = 32})});
  check(77, 1, 1, {config({.m = 192, .n = 48, .k = 32, .warpgroups = 3})});
  check(140'001, 999, 1, {config({.n = 48, .k = 32})});  // More rows than a block lists.
}

TEST(HopperGemm, StoresAnOddNumberOfColumnsInBf16) { check_kernel(kHopperGemm, {linear_graph("33", 91, 24, "bf16")}); }

TEST(HopperGemm, ReadsASliceAndTransposedWeightsAndWritesTwoOutputs) {
  check_kernel(kHopperGemm,
               {"x: f16[50,96]; w: f16[64,40];"
                "y = matmul(reindex(x, shape=[49,64], index=[@0+1,@1+16]), reindex(w, shape=[40,64], index=[@1,@0]));"
                "return y, cast(tanh(y), to=f32)"});
}

TEST(HopperGemm, ConvolvesWithUnevenStridesAndPadding) {
  const Convolution conv{"n,h,14", 72, 40, "3,2",
                         "strides=[2,3], dilations=[1,2], pads_before=[2,0], pads_after=[0,3]"};
  check_kernel(kHopperGemm, {conv.graph(), {}, {{{"n", 3}, {"h", 11}}, {{"n", 1}, {"h", 2}}}});
}

TEST(HopperGemm, ServesTheTapsOfARowFromOneCopy) {
  const Convolution conv{"2,9,s", 72, 32, "3,3", "dilations=[2,3], pads_before=[2,3], pads_after=[2,1]"};
  check_kernel(kHopperGemm, {conv.graph(),
                             {config({.n = 32, .taps = 3}), config({.n = 32, .k = 32, .taps = 3, .split_k = 2}),
                              config({.m = 256, .n = 32, .k = 16, .warpgroups = 2, .taps = 3})},
                             {{{"s", 21}}, {{"s", 3}}}});
}

TEST(HopperGemm, ConvolvesAlongOneAxisAndCrops) {
  check_kernel(kHopperGemm, {Convolution{"2,100", 16, 24, "5", "pads_before=[-3], pads_after=[2]"}.graph()});
}

TEST(HopperGemm, EmbedsPatchesOfThreeChannels) {
  check_kernel(kHopperGemm, {Convolution{"2,32,48", 3, 40, "16,16", "strides=[16,16]"}.graph()});
}

TEST(HopperGemm, ServesPartOfALongKernelFromOneLoad) {
  const Convolution conv{"n,150", 24, 40, "130", "dilations=[2], pads_before=[200], pads_after=[131]"};
  check_kernel(kHopperGemm,
               {conv.graph(),
                {config({.n = 48, .k = 32, .taps = 5}), config({.n = 48, .k = 32, .taps = 2, .split_k = 3})},
                {{{"n", 2}}, {{"n", 1}}}});
}

std::string batched_graph(std::string_view x, std::string_view y, std::string_view left, std::string_view right) {
  return text("x: f16[{}]; y: f16[{}]; return tanh(mul(matmul({}, {}), 0.125))", x, y, left, right);
}

TEST(HopperGemm, MultipliesBatchesOfTwoActivations) {
  check_kernel(kHopperGemm, {batched_graph("n,m,136", "n,75,136", "x", "y"),
                             {config({.n = 32}), config({.m = 128, .n = 96, .warpgroups = 2, .split_k = 2}),
                              config({.n = 32, .k = 16, .ping_pong = 2, .stages = 4, .b_stages = 4})},
                             {{{"n", 50}, {"m", 70}}, {{"n", 1}, {"m", 1}}}});
}

TEST(HopperGemm, ReadsTransposedActivationsInPlace) {
  const std::string left = "transpose(x, order=[0,2,1])";
  const std::string right = "transpose(y, order=[0,2,1])";
  const std::vector<std::string> configs = {config({}), config({.m = 256, .n = 192, .k = 32, .warpgroups = 2})};
  check_kernel(kHopperGemm, {batched_graph("3,70,104", "3,104,200", "x", right), configs});
  check_kernel(kHopperGemm, {batched_graph("3,104,136", "3,50,104", left, "y"), configs});
  check_kernel(kHopperGemm, {batched_graph("3,77,264", "3,77,72", left, right), configs});
}

TEST(HopperGemm, BroadcastsAndStridesAlongTwoBatchAxes) {
  const std::string heads = "transpose(x, order=[0,2,1,3])";
  check_kernel(kHopperGemm, {batched_graph("2,37,3,40", "2,1,24,40", heads, "y")});
  check_kernel(kHopperGemm, {batched_graph("2,37,3,40", "1,3,24,40", heads, "y")});
  check_kernel(kHopperGemm, {"x: f16[3,64,40]; w: f16[24,64]; return matmul(transpose(x, order=[0,2,1]), w)"});
}

TEST(HopperGemm, SaysWhyItDeclines) {
  EXPECT_THAT(objection(kHopperGemm, linear_graph("8", 8, 8), 89), HasSubstr("compute capability 9.0"));
  EXPECT_THAT(objection(kHopperGemm, linear_graph("8", 8, 12)), HasSubstr("multiples of 16 bytes"));
  EXPECT_THAT(objection(kHopperGemm, linear_graph("8", 8, 8, "f64")), HasSubstr("f32, f16 or bf16"));
  EXPECT_THAT(objection(kHopperGemm, "x: f32[8,64]; y: f32[8,64]; return matmul(x, y)"), HasSubstr("must be constant"));
  EXPECT_THAT(objection(kHopperGemm, Convolution{"1,40,40", 8, 8, "3,3", "strides=[9,9]"}.graph()),
              HasSubstr("strides"));
}

TEST(Tiling, ReadsBackItsConfigurationAndRefusesOthers) {
  const std::string written = config({.m = 128, .split_k = 3});
  EXPECT_EQ(config(cuda::parse_tiling<Tiling>(written)), written);
  for (const std::string_view damaged : {"", "m=64", "m=0,n=64", "n=64,m=64"}) {
    EXPECT_THROW(cuda::parse_tiling<Tiling>(damaged), Error) << damaged;
  }
}

}  // namespace
}  // namespace temper::testing
