#include "backends/cuda/kernels/hopper_gemm.h"

#include <gmock/gmock.h>

#include "cuda_kernels/check_kernel.h"

namespace temper::testing {
namespace {

using ::testing::HasSubstr;
using Tiling = cuda::HopperGemm::Tiling;
constexpr std::string_view kHopperGemm = "hopper_gemm";

std::string config(const Tiling& tiling) { return cuda::config_of(tiling); }

TEST(HopperGemm, HandlesPartialTilesInEveryDirection) {
  check_kernel(kHopperGemm, {linear_graph("n", 200, 328),
                             {config({.columns = 48}), config({.rows = 192, .columns = 192, .groups = 3})},
                             {{{"n", 77}}, {{"n", 1}}, {{"n", 193}}}});
}

TEST(HopperGemm, AddsUpASplitDepthAcrossACluster) {
  check_kernel(kHopperGemm, {linear_graph("70", 72, 520),
                             {config({.split = 3}), config({.columns = 16, .split = 8}),
                              config({.rows = 128, .columns = 96, .groups = 2, .split = 2})}});
}

// More tiles than there are multiprocessors, so that each block takes several.
TEST(HopperGemm, TakesTileAfterTile) {
  check_kernel(kHopperGemm, {linear_graph("9001", 96, 40),
                             {config({.columns = 16, .depth = 16, .teams = 2, .stages = 4, .weight_slots = 4}),
                              config({.columns = 32, .depth = 32, .stages = 3, .weight_slots = 2}),
                              config({.rows = 128, .columns = 32, .depth = 16, .teams = 2, .sharers = 2})}});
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
  check_kernel(kHopperGemm,
               {conv.graph(),
                {config({.columns = 32, .taps = 3}), config({.columns = 32, .depth = 32, .taps = 3, .split = 2}),
                 config({.rows = 256, .columns = 32, .depth = 16, .groups = 2, .taps = 3})},
                {{{"s", 21}}, {{"s", 3}}}});
}

TEST(HopperGemm, ConvolvesAlongOneAxisAndCrops) {
  check_kernel(kHopperGemm, {Convolution{"2,100", 16, 24, "5", "pads_before=[-3], pads_after=[2]"}.graph()});
}

TEST(HopperGemm, EmbedsPatchesOfThreeChannels) {
  check_kernel(kHopperGemm, {Convolution{"2,32,48", 3, 40, "16,16", "strides=[16,16]"}.graph()});
}

TEST(HopperGemm, SaysWhyItDeclines) {
  EXPECT_THAT(objection(kHopperGemm, linear_graph("8", 8, 8), 89), HasSubstr("compute capability 9.0"));
  EXPECT_THAT(objection(kHopperGemm, linear_graph("8", 8, 12)), HasSubstr("multiples of 16 bytes"));
  EXPECT_THAT(objection(kHopperGemm, linear_graph("8", 8, 8, "f32")), HasSubstr("f16 or bf16"));
  EXPECT_THAT(objection(kHopperGemm, "x: f16[8,8]; y: f16[8,8]; return matmul(x, y)"), HasSubstr("not constant"));
  EXPECT_THAT(objection(kHopperGemm, Convolution{"1,40,40", 8, 8, "3,3", "strides=[9,9]"}.graph()),
              HasSubstr("strides"));
}

TEST(Tiling, ReadsBackItsConfigurationAndRefusesOthers) {
  const std::string written = config({.rows = 128, .split = 3});
  EXPECT_EQ(config(cuda::parse_tiling<Tiling>(written)), written);
  for (const std::string_view damaged : {"", "rows=64", "rows=0,columns=64", "columns=64,rows=64"}) {
    EXPECT_THROW(cuda::parse_tiling<Tiling>(damaged), Error) << damaged;
  }
}

}  // namespace
}  // namespace temper::testing
