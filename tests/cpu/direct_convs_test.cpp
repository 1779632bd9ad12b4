#include "cpu/on_each_width.h"
#include "support/tensors.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(Depthwise);
TEST_ON_EACH_WIDTH(TiledDepthwise);
TEST_ON_EACH_WIDTH(TransposedConv);
TEST_ON_EACH_WIDTH(Dot);

const testing::GraphCase kConstantWeights{.weights = {"w"}};

TEST_P(Depthwise, TakesAnyWindowAndAnyNumberOfChannels) {
  for (const auto& [side, stride, dilation] :
       {std::tuple(3, 1, 1), {3, 2, 1}, {5, 1, 1}, {7, 1, 1}, {5, 2, 1}, {4, 3, 1}, {3, 1, 4}}) {
    check_tactic(
        "depthwise",
        text("x: f32[2,9,19,21]; w: f32[21,{0},{0},1]; b: f32[1,1,1,21];"
             "y = conv(x, w, groups=21, strides=[{1},{1}], dilations=[{2},{2}], pads_before=[4,1], pads_after=[1,2]);"
             "return min(max(add(y, b), 0), 0.5)",
             side, stride, dilation),
        kConstantWeights);
  }
  check_tactic("depthwise", "x: f16[1,300,40]; w: f16[40,4,1]; return tanh(conv(x, w, groups=40, pads_before=[3]))");
}

TEST_P(Depthwise, TakesGroupsThatDivideAVector) {
  for (int size = 2; size <= 4 << static_cast<int>(GetParam()); size *= 2) {
    for (const auto& [side, stride] : {std::pair(3, 1), {3, 2}, {2, 1}}) {
      check_tactic("depthwise",
                   text("x: f32[1,4,19,{0}]; w: f32[{0},3,{1},{2}];"
                        "return max(conv(x, w, groups=5, strides=[{3},{3}], pads_before=[1,1], pads_after=[0,1]), 0)",
                        5 * size, side, size, stride),
                   kConstantWeights);
    }
  }
  check_tactic("depthwise", "x: f32[2,11,12]; w: f32[12,3,4]; return conv(x, w, groups=3)");
}

TEST_P(TiledDepthwise, TakesAnyConvolutionWithOneChannelInAGroup) {
  for (const char* graph : {
           "x: f32[1,35,37,3]; w: f32[3,9,11,1]; y = conv(x, w, groups=3, pads_before=[4,5], pads_after=[4,5])",
           "x: f32[2,5,6,7,19]; w: f32[19,3,2,3,1]; y = conv(x, w, groups=19, strides=[2,1,2], pads_before=[1,-1,3])",
           "x: f32[1,600,7]; w: f32[21,4,1]; y = conv(x, w, groups=7, dilations=[5], pads_after=[9])",
           "x: f32[2,3,41,18]; w: f32[18,4,4,1]; y = conv_transpose(x, w, groups=18, strides=[2,2], pads_before=[1,1])",
           ("x: f32[1,4,5,2]; w: f32[4,2,5,1];"
            "y = conv_transpose(x, w, groups=2, strides=[3,4], dilations=[1,2], pads_before=[-2,3], "
            "pads_after=[0,-1])"),
           "x: f16[1,6,6,9]; w: f16[9,3,3,1]; y = conv(x, w, groups=9)",
       }) {
    check_tactic("tiled_depthwise", text("{}; return y", graph));
    check_tactic("tiled_depthwise", text("{}; return tanh(y)", graph), kConstantWeights);
  }
}

TEST_P(TransposedConv, ComputesEachPhaseWithItsOwnTaps) {
  for (const char* graph : {
           "x: f32[2,5,7,20]; w: f32[70,2,2,20]; y = conv_transpose(x, w, strides=[2,2])",
           "x: f32[1,40,3,5]; w: f32[3,4,4,5]; y = conv_transpose(x, w, strides=[2,2], pads_before=[1,1], "
           "pads_after=[1,1])",
           "x: f32[2,5,4,6]; w: f32[8,3,4,3];"
           "y = conv_transpose(x, w, groups=2, strides=[2,3], pads_before=[1,0], pads_after=[-1,2])",
           "x: f32[1,210,3]; w: f32[5,7,3]; y = conv_transpose(x, w, strides=[3], pads_before=[2])",
           "x: f32[1,3,600]; w: f32[5,4,600]; y = conv_transpose(x, w, strides=[2])",
           "x: f32[2,2,3,4,3]; w: f32[4,3,1,3,3];"
           "y = conv_transpose(x, w, strides=[2,3,4], dilations=[3,1,2], pads_before=[1,-2,0])",
           "x: bf16[1,1,1,9]; w: bf16[4,3,3,9]; y = conv_transpose(x, w, strides=[4,1], pads_after=[2,0])",
       }) {
    for (const char* result : {"y", "tanh(y)"})
      check_tactic("transposed_conv", text("{}; return {}", graph, result), kConstantWeights);
  }
}

TEST_P(TransposedConv, AddsABiasAndAResidualToEveryPhase) {
  const auto graph =
      "x: f32[1,h,4,6]; w: f32[9,2,2,6]; b: f32[1,1,1,9]; r: f32[1,3*h-1,11,9];"
      "return max(add(add(conv_transpose(x, w, strides=[3,3]), b), r), 0)";
  check_tactic("transposed_conv", graph, {.sizes = {{{"h", 5}}, {{"h", 1}}}, .weights = {"w"}});
}

TEST_P(Dot, TakesLayersWithFewOutputs) {
  for (const char* graph : {
           "x: f32[2,9,15,21]; w: f32[1,3,3,21]; return conv(x, w, pads_before=[1,1], pads_after=[1,1])",
           "x: f32[1,300,1]; w: f32[2,33,1]; return tanh(conv(x, w, strides=[2], pads_before=[16]))",
           "x: f32[1,4,5,15]; w: f32[6,2,3,5]; return conv_transpose(x, w, groups=3, strides=[2,1])",
           ("x: f32[131,37]; w: f32[2,37]; b: f32[1,2]; r: f32[131,2];"
            "return min(max(add(add(matmul(x, w), b), r), -1), 1)"),
           "x: f16[3,37]; w: f16[1,37]; return matmul(x, w)",
       }) {
    check_tactic("dot", graph, kConstantWeights);
  }
  if (GetParam() != InstructionSet::kBaseline) check_tactic("dot", "x: f32[6,19]; w: f32[4,19]; return matmul(x, w)");
}

}  // namespace
}  // namespace temper::cpu
