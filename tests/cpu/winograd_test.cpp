#include <algorithm>
#include <array>

#include "cpu/on_each_width.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(Winograd);

// F(6,3) magnifies rounding errors about thirty times.
const testing::GraphCase kWinogradCase{.weights = {"w"}, .tolerance = 2e-5};

TEST_P(Winograd, HandlesTilesThatHangOverTheEdge) {
  testing::GraphCase options = kWinogradCase;
  options.sizes = {{{"n", 2}, {"h", 13}, {"v", 9}}, {{"n", 1}, {"h", 1}, {"v", 1}}};
  check_tactic("winograd",
               "x: f32[n,h,v,9]; w: f32[19,3,3,9]; b: f32[1,1,1,19]; r: f32[n,h,v,19];"
               "return max(add(add(conv(x, w, pads_before=[1,1], pads_after=[1,1]), b), r), 0)",
               options);
}

TEST_P(Winograd, CoversSeveralPanelsAndBlocks) {
  check_tactic("winograd", "x: f32[1,5,5,20]; w: f32[70,3,3,20]; return conv(x, w)", kWinogradCase);
  check_tactic("winograd", "x: f32[1,26,26,8]; w: f32[2,3,3,8]; return conv(x, w)", kWinogradCase);
}

TEST_P(Winograd, TransformsLargeWeightsAsItGoes) {
  check_tactic("winograd", "x: f32[1,4,3,290]; w: f32[291,3,3,290]; return conv(x, w)", kWinogradCase);
}

TEST_P(Winograd, KeepsANanOrAHugeNumberToItsOwnWindows) {
  for (const auto& [missing, channels] : {std::pair("nan", 20), {"-1e30", 20}, {"nan", 290}}) {
    check_tactic(
        "winograd",
        text("x: f32[1,7,8,{0}]; w: f32[{0},3,3,{0}]; spoilt = select(equal(iota(shape=[1,7,8,1], axis=2), 3), {1}, x);"
             "y = conv(spoilt, w, dilations=[2,1], pads_before=[1,1]); return select(less(abs(y), 1e9), y, 0)",
             channels, missing),
        kWinogradCase);
  }
}

TEST_P(Winograd, GivesRunsOfTilesToAnEpilogueThatTransposes) {
  testing::GraphCase options = kWinogradCase;
  options.sizes = {{{"h", 7}, {"v", 13}}, {{"h", 5}, {"v", 43}}};
  check_tactic("winograd",
               "x: f32[3,h,v,16]; w: f32[18,3,3,8]; y = conv(x, w, groups=2, pads_before=[1,1], pads_after=[1,1]);"
               "return transpose(y, order=[0,3,1,2])",
               options);
}

TEST_P(Winograd, InterleavesTilesUnderADilation) {
  for (const char* result : {"gelu(y)", "reindex(y, shape=[1,5,11,8], index=[@0,@2,@3,@1])"}) {
    check_tactic(
        "winograd",
        text("x: f32[1,11,12,8]; w: f32[5,3,3,8]; y = conv(x, w, dilations=[2,3], pads_before=[2,2], pads_after=[2,0]);"
             "return {}",
             result),
        kWinogradCase);
  }
}

/// Of `x`, whose last axis but one has at least 8 pixels.
constexpr std::array kWindowsInPieces{
    std::pair("2,3,5,8,9", "w: f32[5,3,3,3,9]; y = conv(image, w, pads_before=[1,1,1], pads_after=[1,1,0])"),
    std::pair("1,7,2,8,8", "w: f32[3,3,1,1,8]; y = conv(image, w, pads_before=[1,0,0])"),
    std::pair("2,61,9", "w: f32[18,7,9]; y = conv(image, w, dilations=[3], pads_before=[9], pads_after=[-2])"),
    std::pair("1,9,11,8", "w: f32[3,5,4,8]; y = conv(image, w, pads_before=[2,2], pads_after=[2,1])"),
    std::pair("1,12,19,8", "w: f32[3,3,5,8]; y = conv(image, w, strides=[2,2], dilations=[1,2], pads_before=[1,3])"),
    std::pair("1,9,8,8", "w: f32[3,7,1,8]; y = conv(image, w, pads_before=[3,0], pads_after=[3,0])"),
    std::pair("1,5,8,27", "w: f32[21,3,2,9]; y = conv(image, w, groups=3, pads_before=[1,1])"),
};

TEST_P(Winograd, CutsAnyWindowIntoPieces) {
  for (const auto& [shape, conv] : kWindowsInPieces)
    check_tactic("winograd", text("image: f32[{}]; {}; return tanh(y)", shape, conv), kWinogradCase);
}

TEST_P(Winograd, KeepsANanFromTheZerosThatFillAPiece) {
  for (const auto& [shape, conv] : kWindowsInPieces) {
    const std::string_view convolution(conv);
    const size_t split = convolution.find(';');
    check_tactic("winograd",
                 text("x: f32[{0}]; {1}; image = select(equal(iota(shape=[{0}], axis={2}), 6), nan, x){3};"
                      "return select(less(abs(y), 1e9), y, 0)",
                      shape, convolution.substr(0, split), std::ranges::count(std::string_view(shape), ',') - 1,
                      convolution.substr(split)),
                 kWinogradCase);
  }
}

TEST_P(Winograd, TransformsLargeWeightsOfOneAxisAsItGoes) {
  check_tactic("winograd", "x: f32[1,23,400]; w: f32[260,20,200]; return conv(x, w, groups=2)", kWinogradCase);
}

}  // namespace
}  // namespace temper::cpu
