// A layer or RMS norm that the GEMM before it measures, and the GEMM after it applies.
#include <gmock/gmock.h>

#include "backends/cuda/kernels/hopper_gemm.h"
#include "cuda_kernels/check_kernel.h"
#include "ir/text.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr std::string_view kNormBetweenGemms = "hopper_norm_between_gemms";

std::string tiling_pair(const cuda::HopperGemm::Tiling& first, const cuda::HopperGemm::Tiling& second) {
  return cuda::config_of(first) + "," + cuda::config_of(second);
}

constexpr std::string_view kResidualBlock = R"(x: f16[n,40]; r: f16[n,208]; w: f16[208,40]
  w2: f16[1,208]; bias2: f16[1,208]; w3: f16[72,208]; bias3: f16[1,72]; stream = add(matmul(x, w), r)
  return gelu(add(matmul(add(mul(layer_norm(stream, axes=[1]), w2), bias2), w3), bias3)), stream)";

TEST(NormBetweenGemms, TakesPartialTilesAtAnyNumberOfRows) {
  check_kernel(kNormBetweenGemms, {std::string(kResidualBlock),
                                   {tiling_pair({.n = 48}, {.m = 128, .n = 32, .k = 32, .ping_pong = 2})},
                                   {{{"n", 77}}, {{"n", 1}}, {{"n", 9001}}}});
}

TEST(NormBetweenGemms, TakesAnRmsNormOfAConvolutionInBf16) {
  check_kernel(kNormBetweenGemms, {R"(x: bf16[2,13,11,16]; w: bf16[96,3,3,16]; w2: bf16[40,96]
    return matmul(rms_norm(conv(x, w), axes=[3]), w2))"});
}

TEST(NormBetweenGemms, KeepsAMeanFromSwampingTheVariance) {
  const std::vector<double> noise = to_doubles(random_tensor(DType::kF32, {208}, 1));
  std::vector<double> rows;
  for (const auto& [mean, spread] : {std::pair(1000, 4), {-3, 0}, {0, 0}, {0, 65'000}})
    for (const double value : noise) rows.push_back(mean + spread * value);
  check_kernel(kNormBetweenGemms, {.graph = std::string(kResidualBlock.substr(0, kResidualBlock.rfind(','))),
                                   .configs = {tiling_pair({.n = 96}, {.n = 48})},
                                   .sizes = {{{"n", 4}}},
                                   .inputs = Tensors{tensor_of_doubles(DType::kF16, {4, 40}, std::vector<double>(160)),
                                                     tensor_of_doubles(DType::kF16, {4, 208}, rows)}});
}

TEST(NormBetweenGemms, ReportsAnOverflowOfTheResidualStream) {
  const Graph graph = with_weights(parse_graph(R"(x: f16[9,32]; w: f16[32,32]; w2: f16[32,32]
    wide = mul(tanh(x), 60000); stream = add(matmul(wide, w), wide)
    return add(matmul(layer_norm(stream, axes=[1]), w2), stream))"),
                                   {"w", "w2"});
  const auto run = [&](double magnitude) {
    const Tensor x = random_tensor(DType::kF16, {9, 32}, 1, -magnitude, magnitude);
    return run_kernel(kNormBetweenGemms, graph, {x}, false, OverflowPolicy{});
  };
  if (!run(0.001)) GTEST_SKIP() << "there is no GPU to run it on";
  EXPECT_THAT([&] { run(10); }, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("overflows fp16")));
}

}  // namespace
}  // namespace temper::testing
