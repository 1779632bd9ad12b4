#include <gmock/gmock.h>

#include <cmath>

#include "passes/expect.h"
#include "passes/precision/histogram.h"
#include "passes/precision/lower_quantization.h"

namespace temper::testing {
namespace {

using ::testing::HasSubstr, ::testing::ThrowsMessage;

/// The pipeline and then lowering give a graph with that outline, which is returned.
Graph expect_lowered(std::string_view before, std::string_view expected_outline, const PassOptions& options = {},
                     ByteKernels kernels = ByteKernels::kCpu) {
  const Graph original = graph_with_weights(before);
  Graph lowered = lower_quantization(optimise(original, options), kernels);
  EXPECT_EQ(outline(lowered), expected_outline);
  const bool is_exact = options.quantize == Quantization::kNone && options.float_type == DType::kF32;
  expect_same_results(original, lowered, is_exact ? 1e-5 : 3e-2);
  return lowered;
}

/// `x` on a grid of 1/64.
std::string on_grid(std::string_view x, std::string_view zero_point) {
  return text("dequantize(quantize({0}, 0.015625, {1}), f32[]{{0.015625}}, {1})", x, zero_point);
}

TEST(Quantization, FoldsWeightsAndBiasesButNotTheirDequantization) {
  expect_rewrite("fold_quantized_weights", "return quantize(f32[3]{-100,0.8,1.25}, 0.5, i8[]{1})",
                 "return i8[3]{-128,3,3}");
  expect_no_rewrite("fold_quantized_weights", "s: f32[]; return quantize(f32[1]{1}, s, i8[]{1})");
  expect_rewrite("fold_quantized_bias", "return dequantize(i32[2]{4,-2}, f32[]{0.5}, i32[]{0})", "return f32[2]{2,-1}");
  expect_no_rewrite("fold_quantized_bias", "return dequantize(i8[2]{4,-2}, f32[]{0.5}, i8[]{0})");
}

TEST(Quantization, CancelsOnlyOnTheSameGrid) {
  const auto twice = [](int zero_point) {
    return text("x: u8[4]; return quantize(dequantize(x, f32[]{{0.5}}, u8[]{{3}}), 0.5, u8[]{{{}}})", zero_point);
  };
  expect_rewrite("cancel_requantization", twice(3), "x: u8[4]; return x");
  expect_no_rewrite("cancel_requantization", twice(4));
}

TEST(Quantization, ComesBeforeAMaxPoolButNotAnAverage) {
  const auto pooled = [](std::string_view kind) {
    return text("x: f32[1,4,2]; return quantize(pool(x, kind={}, kernel=[2], pads_before=[1]), 0.01, u8[]{{9}})", kind);
  };
  expect_optimised(pooled("max"), "quantize:u8 pool:u8");
  expect_optimised(pooled("average"), "pool quantize:u8");
}

TEST(Quantization, ComesBeforeSlicesOnlyIfNothingElseNeedsTheFloats) {
  const auto halves = [](std::string_view second) {
    return text(
        "x: f32[2,4]; e = exp(x); a = slice(e, shape=[2,2], starts=[0,0], steps=[1,1]);"
        "b = slice(e, shape=[2,2], starts=[0,2], steps=[1,1]); return quantize(concat(a, a, axis=1), 0.01, u8[]{{9}}), "
        "{}",
        second);
  };
  expect_optimised(halves("quantize(b, 0.01, u8[]{9})"), "exp quantize:u8 slice:u8 slice:u8 concat:u8");
  expect_optimised(halves("quantize(b, 0.02, u8[]{9})"), "exp quantize:u8 slice:u8 quantize:u8 slice:u8 concat:u8");
  expect_optimised(halves("b"), "exp slice slice quantize:u8 concat:u8");
}

constexpr std::string_view kSignedWeights =
    "dequantize(i8[2,2,2]{1,-128,3,127,5,-6,7,8}, f32[2,1,1]{0.5,0.25}, i8[]{0})";

TEST(IntegerGemms, PadWithTheZeroPoint) {
  const auto conv = [](std::string_view zero_point) {
    return text("x: f32[n,5,2]; wb: f32[1,1,2]; return add(conv({}, {}, pads_before=[1], pads_after=[2]), wb)",
                on_grid("x", zero_point), kSignedWeights);
  };
  expect_lowered(conv("u8[]{0}"), "quantize:u8 conv:i32 cast mul add");
  expect_lowered(conv("u8[]{97}"), "quantize:u8 reindex:u8 conv:i32 cast mul add");
  expect_lowered(conv("i8[]{-5}"), "quantize:u8 reindex:u8 conv:i32 cast mul add");
  expect_optimised(conv("u8[]{97}"), "quantize:u8 dequantize dequantize conv add");
  expect_lowered(conv("u8[]{97}"), "quantize:u8 dequantize dequantize conv add", {}, ByteKernels::kNone);
  expect_lowered(conv("u8[]{97}"), "quantize:u8 conv:i32 cast mul reindex add", {}, ByteKernels::kTensorCores);
  expect_lowered(conv("u8[]{128}"), "quantize:i8 conv:i32 cast mul add", {}, ByteKernels::kTensorCores);
}

TEST(IntegerGemms, IncludeDepthwiseLayersOnACpu) {
  const auto depthwise = [](std::string_view weight_zero_point) {
    return text(
        "x: f32[n,5,2]; return conv({}, dequantize(i8[2,2,1]{{1,-128,3,127}}, f32[2,1,1]{{0.5,0.25}}, i8[]{{{}}}), "
        "groups=2)",
        on_grid("x", "u8[]{7}"), weight_zero_point);
  };
  expect_lowered(depthwise("0"), "quantize:u8 conv:i32 cast mul add");
  expect_lowered(depthwise("3"), "quantize:u8 dequantize conv");
  expect_lowered(depthwise("0"), "quantize:u8 dequantize conv", {}, ByteKernels::kTensorCores);
}

TEST(IntegerGemms, ShiftEachOverhangingWindowByItsOwnAmount) {
  for (const std::string_view size : {"7,6", "1,3", "h,v", "h,any"}) {
    const Graph graph =
        graph_with_weights(text("symbol h in [1,9]; symbol v in [1,9]; x: f32[2,{},32]; w: f32[3,3,2,32]; return "
                                "conv({}, {}, strides=[2,1], dilations=[1,3], "
                                "pads_before=[1,3], pads_after=[2,1])",
                                size, on_grid("x", "u8[]{97}"), on_grid("w", "i8[]{0}")));
    const Graph lowered = lower_quantization(optimise(graph, {}), ByteKernels::kTensorCores);
    EXPECT_EQ(outline(lowered), size == "h,any" ? "quantize:u8 reindex:u8 conv:i32 cast mul add"
                                                : "quantize:u8 conv:i32 cast mul reindex add");
    expect_same_results(graph, lowered);
  }
}

TEST(IntegerGemms, HaveTheEnginesFloatTypeOnlyWhereTheyAreNotLowered) {
  const std::string conv = text("x: f32[n,5,2]; return exp(conv({}, {}))", on_grid("x", "u8[]{0}"), kSignedWeights);
  const PassOptions halves{.float_type = DType::kF16};
  expect_lowered(conv, "quantize:u8 conv:i32 cast mul exp", halves);
  expect_lowered(conv, "quantize:u8 dequantize dequantize cast:f16 cast:f16 conv:f16 cast exp", halves,
                 ByteKernels::kNone);
}

TEST(IntegerGemms, GetConstantFloatWeightsWhereTensorCoresDoNotTakeTheirBytes) {
  const auto matmul = [](int channels) {
    return text("x: f32[n,{0}]; w: f32[5,{0}]; return matmul({1}, {2})", channels, on_grid("x", "u8[]{0}"),
                on_grid("w", "i8[]{0}"));
  };
  expect_lowered(matmul(9), "quantize:u8 dequantize matmul", {}, ByteKernels::kTensorCores);
  expect_lowered(matmul(10), "quantize:u8 matmul:i32 cast mul add", {}, ByteKernels::kTensorCores);
}

TEST(IntegerGemms, ChangeTheSignOfBytesThatWereMoved) {
  expect_lowered(
      text("x: f32[1,5,2]; return conv({}, {})", on_grid("pool(x, kernel=[2])", "i8[]{-128}"), kSignedWeights),
      "quantize:u8 pool:u8 conv:i32 cast mul");
}

TEST(IntegerGemms, TakeWeightsWithZeroPoints) {
  const auto matmul = [](std::string_view scales, std::string_view zero_points) {
    return text("x: f32[n,2]; return matmul({}, dequantize(u8[2,2]{{0,255,130,7}}, {}, {}))", on_grid("x", "u8[]{70}"),
                scales, zero_points);
  };
  expect_lowered(matmul("f32[]{0.5}", "u8[]{128}"), "quantize:u8 matmul:i32 cast mul add");
  expect_lowered(matmul("f32[2,1]{0.5,2}", "u8[2,1]{3,200}"),
                 "quantize:u8 matmul:i32 matmul:i32 mul:i32 sub:i32 cast mul add");
  expect_no_rewrite("multiply_integers", matmul("f32[1,2]{0.5,2}", "u8[]{128}"));
}

TEST(IntegerGemms, RequantiseInTheirEpilogue) {
  expect_lowered(text(R"(x: f32[n,5,2]; a = {}
                           return quantize(max(add(conv(a, {}, pads_after=[1]), a), 0), 0.5, u8[]{{3}}))",
                      on_grid("x", "u8[]{0}"), kSignedWeights),
                 "quantize:u8 conv:i32 cast mul dequantize add round add max min cast:u8");
  expect_no_rewrite("fold_output_scale", "x: f32[4]; return quantize(add(exp(x), 1), 0.5, u8[]{3})");
}

PassOptions calibrated(std::string_view graph, double range = 1) {
  PassOptions options;
  options.quantize = Quantization::kInt8;
  options.calibration_method = CalibrationMethod::kMinMax;
  for (const int seed : {0, 1, 2})
    options.samples.inputs.push_back(random_inputs(graph_with_weights(graph), range, seed));
  return options;
}

constexpr std::string_view kResidualBlock = R"(x: f32[2,6,3]; w1: f32[8,3,3]; w2: f32[8,3,8]; w3: f32[4,1,8]
    a = max(conv(x, w1), 0) from ["stem"]
    b = max(add(conv(a, w2, pads_before=[1], pads_after=[1]), a), 0) from ["block"]
    y = conv(pool(b, kernel=[2]), w3) from ["head"]
    return y)";

TEST(Int8, StaysInBytesThroughResidualsAndPools) {
  expect_lowered(
      kResidualBlock,
      "conv max quantize:u8 conv:i32 cast mul add dequantize add round max min cast:u8 pool:u8 conv:i32 cast mul add",
      calibrated(kResidualBlock));
}

TEST(Int8, LeavesLayersThatAreNamed) {
  PassOptions options = calibrated(kResidualBlock);
  options.layer_types = {{"head", DType::kF32}};
  EXPECT_THAT(outline(optimise(graph_with_weights(kResidualBlock), options)), ::testing::EndsWith("max pool conv"));
  options.samples.inputs.clear();
  EXPECT_THAT([&] { optimise(graph_with_weights(kResidualBlock), options); },
              ThrowsMessage<Error>(HasSubstr("INT8 needs sample inputs")));
}

TEST(Int8, SharesAGridBetweenConcatenatedTensorsOfLikeRanges) {
  const auto quantizations = [](double gain) {
    const std::string network = text(
        "x: f32[2,6,8]; w1: f32[8,1,8]; w2: f32[8,1,16]; a = tanh(x);"
        "return conv(a, w1), conv(concat(a, mul(x, {}), axis=2), w2)",
        gain);
    const Graph graph = graph_with_weights(network);
    const Graph quantized = optimise(graph, calibrated(network));
    expect_same_results(graph, quantized, 3e-2);
    EXPECT_THAT(outline(quantized), HasSubstr("concat:u8"));
    return std::ranges::count_if(quantized.nodes, [](const Node& node) { return node.op.is<Quantize>(); });
  };
  EXPECT_EQ(quantizations(2), 2);
  EXPECT_EQ(quantizations(100), 3);
}

TEST(Int8, BoundsPairsOfWeights) {
  constexpr std::string_view kGraph = "x: f32[64,32]; w: f32[50,32]; return matmul(x, w)";
  const Graph graph = graph_with_weights(kGraph);
  const Graph quantized = lower_quantization(optimise(graph, calibrated(kGraph)), ByteKernels::kCpu);
  expect_same_results(graph, quantized, 1e-2);
  int64_t largest = 0;
  for (const Node& node : quantized.nodes) {
    if (!node.op.is<MatMul>()) continue;
    const Ints weights = to_ints(*quantized.constant(node.inputs[1]));
    for (size_t k = 0; k < weights.size(); k += 2) largest = std::max(largest, std::abs(weights[k] + weights[k + 1]));
  }
  EXPECT_THAT(largest, ::testing::AnyOf(127, 128));
}

TEST(Int8, SurvivesAChannelThatIsFarFromTheOthers) {
  constexpr std::string_view kGraph = R"(x: f32[64,8]; w: f32[8,8]; far = f32[1,8]{0,0,500,0,0,0,0,0}
      return sub(matmul(add(x, far), w), matmul(far, w)))";
  const Graph graph = graph_with_weights(kGraph);
  const Graph quantized = lower_quantization(optimise(graph, calibrated(kGraph)), ByteKernels::kCpu);
  EXPECT_THAT(outline(quantized), HasSubstr("matmul:i32"));
  expect_same_results(graph, quantized, 1e-2);
}

TEST(Fp8, KeepsItsWeightsAndScalesTheSums) {
  const auto matmul = [](std::string_view weight_scales, std::string_view zero_point) {
    return text(
        "x: f32[n,2]; q = dequantize(quantize(x, 0.25, f8e4m3fn[]{{{1}}}), f32[]{{0.25}}, f8e4m3fn[]{{{1}}});"
        "y = matmul(q, dequantize(f8e4m3fn[2,2]{{1,-448,0.5,7}}, {0}, f8e4m3fn[]{{0}}));"
        "return add(mul(y, f32[1,2]{{3,5}}), f32[1,2]{{1,2}})",
        weight_scales, zero_point);
  };
  expect_lowered(matmul("f32[2,1]{0.5,2}", "0"), "quantize:f8e4m3fn matmul mul mul add");
  expect_no_rewrite("multiply_fp8", matmul("f32[1,2]{0.5,2}", "0"));
  expect_no_rewrite("multiply_fp8", matmul("f32[2,1]{0.5,2}", "1"));
}

TEST(Histogram, ClipsARareOutlierUnlessAskedForTheExtremes) {
  Histogram histogram(4);
  constexpr int kCount = 500000;
  for (int i = 0; i < kCount; ++i) histogram.add(std::pow(static_cast<double>(i) / kCount, 2));
  histogram.add(4);
  EXPECT_EQ(histogram.threshold(CalibrationMethod::kMinMax, 255), 4);
  EXPECT_NEAR(histogram.threshold(CalibrationMethod::kPercentile, 255), 1, 0.01);
  EXPECT_NEAR(histogram.threshold(CalibrationMethod::kEntropy, 255), 1, 0.01);
}

}  // namespace
}  // namespace temper::testing
