#include <gmock/gmock.h>

#include "backends/cuda/kernels/hopper_gemm.h"
#include "backends/cuda/kernels/inverted_bottleneck.h"
#include "cuda_kernels/check_kernel.h"
#include "ir/text.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr std::string_view kBottleneck = "inverted_bottleneck";
constexpr std::string_view kSqueezeExcite = "squeeze_excite";

std::string tiled(const cuda::BottleneckScheme::Tiling& tiling) { return cuda::config_of(tiling); }

/// Without `inputs` there is no expansion, and without `outputs` no projection.
struct BottleneckGraph {
  std::string image;
  int inputs = 0;
  int channels = 0;
  int outputs = 0;
  std::string kernel = "3,3";
  std::string window = "pads_before=[1,1], pads_after=[1,1]";
  std::string dtype = "f16";

  std::string str() const {
    const std::string_view ones = kernel.find(',') != std::string::npos ? "1,1" : "1";
    std::string graph = text("x: {0}[{1},{2}]; w2: {0}[{3},{4},1]; bias2: {0}[1,{5},{3}];", dtype, image,
                             inputs > 0 ? inputs : channels, channels, kernel, ones);
    if (inputs > 0) graph += text("w: {0}[{1},{3},{2}]; bias: {0}[1,{3},{1}];", dtype, channels, inputs, ones);
    if (outputs > 0) graph += text("w3: {0}[{1},{3},{2}]; bias3: {0}[1,{3},{1}];", dtype, outputs, channels, ones);
    graph += text("y = min(max(add(conv({}, w2, groups={}, {}), bias2), 0), 6);",
                  inputs > 0 ? "max(add(conv(x, w), bias), 0)" : "x", channels, window);
    if (outputs == 0) return graph + "return y";
    return graph + text("return add(add(conv(y, w3), bias3), {})", outputs == inputs ? "x" : "1");
  }
};

TEST(InvertedBottleneck, HandlesPartialTilesAndChunksAtAnySize) {
  check_kernel(
      kBottleneck,
      {BottleneckGraph{"n,h,w", 24, 136, 24}.str(),
       {tiled({.height = 4, .width = 7, .strip_width = 7, .chunk = 32, .stages = 3}),
        tiled({.height = 2, .width = 4, .strip_height = 2, .chunk = 48, .warps = 8, .splits = 2, .stages = 2})},
       {{{"n", 2}, {"h", 9}, {"w", 11}}, {{"n", 1}, {"h", 1}, {"w", 1}}, {{"n", 3}, {"h", 4}, {"w", 14}}}});
}

TEST(InvertedBottleneck, AddsUpAProjectionAcrossACluster) {
  check_kernel(kBottleneck, {.graph = BottleneckGraph{"1,7,5", 40, 120, 44}.str(),
                             .configs = {tiled({.height = 7, .width = 7, .splits = 8})},
                             .needs_clusters = true});
}

TEST(InvertedBottleneck, TakesStridesAndUnevenPaddingWithoutAProjection) {
  check_kernel(
      kBottleneck,
      {BottleneckGraph{"2,13,10", 8, 72, 0, "5,3", "strides=[2,2], pads_before=[1,0], pads_after=[2,1]"}.str()});
}

TEST(InvertedBottleneck, TakesDilationWithoutAnExpansion) {
  check_kernel(kBottleneck,
               {BottleneckGraph{"2,9,12", 0, 88, 20, "3,3", "dilations=[2,3], pads_before=[2,3]", "bf16"}.str(),
                {tiled({.height = 4, .width = 4, .strip_width = 2, .stages = 2})}});
}

TEST(InvertedBottleneck, TakesOneSpatialAxis) {
  check_kernel(kBottleneck, {BottleneckGraph{"3,37", 16, 40, 12, "9", "pads_before=[8]"}.str()});
}

TEST(InvertedBottleneck, TakesTwoGemmsBackToBack) {
  check_kernel(kBottleneck,
               {"x: f16[n,24]; w: f16[160,24]; bias: f16[1,160]; w2: f16[24,160];"
                "return add(matmul(gelu(add(matmul(x, w), bias)), w2), x)",
                {tiled({.width = 48, .chunk = 32, .stages = 2}), tiled({.width = 16, .splits = 3, .stages = 3})},
                {{{"n", 101}}, {{"n", 1}}}});
}

TEST(InvertedBottleneck, ReportsAnOverflowThatALaterClampHides) {
  expect_overflow_reported(kBottleneck, BottleneckGraph{"1,5,6", 16, 32, 8}.str());
}

TEST(InvertedBottleneck, CompilesForAmpereAndBlackwell) {
  expect_compiles(kBottleneck, BottleneckGraph{"1,9,9", 16, 32, 16}.str(), {80, 120});
}

std::string squeeze_excite_graph(std::string_view image, int channels, int hidden, std::string_view dtype = "f16") {
  return text(
      "x: {0}[{1},{2}]; r: {0}[{1},{2}]; w: {0}[{3},1,1,{2}]; bias: {0}[1,1,1,{3}]; w2: {0}[{2},1,1,{3}];"
      "mean = cast(div(reduce(cast(x, to=f32), axes=[1,2]), 64), to={0});"
      "return max(add(mul(x, sigmoid(conv(max(add(conv(mean, w), bias), 0), w2))), r), 0)",
      dtype, image, channels, hidden);
}

TEST(SqueezeExcite, TakesAnImageInOneBlock) {
  check_kernel(kSqueezeExcite,
               {squeeze_excite_graph("3,9,11", 88, 13), {"warps=4,channel_splits=1,pixel_splits=1,batch=2"}});
}

TEST(SqueezeExcite, SplitsChannelsOrPixelsAtAnySize) {
  check_kernel(kSqueezeExcite, {.graph = squeeze_excite_graph("n,h,w", 88, 13),
                                .configs = {"warps=4,channel_splits=3,pixel_splits=1,batch=2",
                                            "warps=2,channel_splits=1,pixel_splits=4,batch=3"},
                                .sizes = {{{"n", 3}, {"h", 9}, {"w", 11}}, {{"n", 1}, {"h", 1}, {"w", 1}}},
                                .needs_clusters = true});
}

TEST(SqueezeExcite, TakesOneImageOfManyChannels) {
  check_kernel(kSqueezeExcite, {.graph = squeeze_excite_graph("1,5,3", 1048, 70, "bf16"), .needs_clusters = true});
}

TEST(SqueezeExcite, CompilesForAmpereAndBlackwell) {
  expect_compiles(kSqueezeExcite, squeeze_excite_graph("2,5,3", 32, 8), {80, 120});
}

constexpr std::string_view kNormedGemm = "hopper_normed_gemm";

std::string normed_graph(std::string_view norm, int channels, std::string_view dtype = "f16") {
  return text(
      "x: {0}[n,{1}]; w: {0}[72,{1}]; bias: {0}[1,72]; w2: {0}[1,{1}]; bias2: {0}[1,{1}];"
      "return gelu(add(matmul(add(mul({2}(x, axes=[1]), w2), bias2), w), bias))",
      dtype, channels, norm);
}

TEST(NormedGemm, TakesALayerNormAtAnyNumberOfRows) {
  check_kernel(kNormedGemm, {normed_graph("layer_norm", 80),
                             {cuda::config_of(cuda::HopperGemm::Tiling{.n = 48}),
                              cuda::config_of(cuda::HopperGemm::Tiling{.m = 128, .n = 32, .k = 32, .ping_pong = 2})},
                             {{{"n", 77}}, {{"n", 1}}, {{"n", 9001}}}});
}

TEST(NormedGemm, TakesAnRmsNormInBf16) {
  check_kernel(kNormedGemm, {.graph = normed_graph("rms_norm", 48, "bf16"), .sizes = {{{"n", 131}}}});
}

TEST(NormedGemm, ReportsAnOverflowOfTheResidualStream) {
  expect_overflow_reported(kNormedGemm,
                           "x: f16[9,32]; w: f16[32,32]; w2: f16[32,32]; wide = mul(tanh(x), 60000);"
                           "stream = add(matmul(wide, w), wide);"
                           "return add(matmul(layer_norm(stream, axes=[1]), w2), stream)");
}

TEST(NormedGemm, KeepsAMeanFromSwampingTheVariance) {
  constexpr int kChannels = 256;
  const std::vector<double> noise = to_doubles(random_tensor(DType::kF32, {kChannels}, 1));
  std::vector<double> rows;
  for (const auto& [mean, spread] : {std::pair(1000, 4), {-3, 0}, {0, 0}, {0, 65'000}})
    for (const double value : noise) rows.push_back(mean + spread * value);
  check_kernel(kNormedGemm, {.graph = normed_graph("layer_norm", kChannels),
                             .configs = {cuda::config_of(cuda::HopperGemm::Tiling{.n = 48})},
                             .sizes = {{{"n", 4}}},
                             .inputs = Tensors{tensor_of_doubles(DType::kF16, {4, kChannels}, rows)}});
}

}  // namespace
}  // namespace temper::testing
