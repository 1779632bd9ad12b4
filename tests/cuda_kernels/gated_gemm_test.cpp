// Two linear layers of one input, whose results are combined, as one GEMM.
#include <gmock/gmock.h>

#include "backends/cuda/kernels/hopper_gemm.h"
#include "cuda_kernels/check_kernel.h"
#include "ir/text.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr std::string_view kGatedGemm = "hopper_gemm_gated";

TEST(GatedGemm, TakesGeGluWithBiasesAndAResidualAtAnySize) {
  using Tiling = cuda::HopperGemm::Tiling;
  check_kernel(kGatedGemm,
               {R"(x: f16[n,200]; r: f16[n,136]; w: f16[136,200]; w2: f16[136,200]; bias: f16[1,136]; bias2: f16[1,136]
    gate = gelu(add(matmul(x, w), bias)); return add(mul(add(matmul(x, w2), bias2), gate), r))",
                {cuda::config_of(Tiling{.n = 192, .ping_pong = 2}),
                 cuda::config_of(Tiling{.m = 128, .warpgroups = 2, .split_k = 3})},
                {{{"n", 333}}, {{"n", 1}}, {{"n", 9001}}}});
}

TEST(GatedGemm, TakesSwiGluWithTransposedWeights) {
  check_kernel(kGatedGemm, {R"(x: bf16[3,45,72]; w: bf16[72,264]; w2: bf16[264,72]
    gate = matmul(x, transpose(w, order=[1,0])); return mul(mul(gate, sigmoid(gate)), matmul(x, w2)))"});
}

TEST(GatedGemm, RunsOnEveryGpuWithTensorCores) {
  constexpr std::string_view kGraph = R"(x: f16[201,76]; w: f16[88,76]; w2: f16[88,76]; bias: f16[1,88]
    return mul(max(add(matmul(x, w), bias), 0), matmul(x, w2)))";
  expect_compiles("warp_gemm_gated", kGraph, {75});
  check_kernel("warp_gemm_gated", {std::string(kGraph)});
}

TEST(GatedGemm, ReportsAnOverflowOfTheGate) {
  const Graph graph = with_weights(parse_graph(R"(x: f16[70,256]; w: f16[64,256]; w2: f16[64,256]
    gate = matmul(x, w); return mul(tanh(matmul(x, w2)), gate))"),
                                   {"w", "w2"});
  const auto run = [&](double magnitude) {
    const Tensor x = random_tensor(DType::kF16, {70, 256}, 1, -magnitude, magnitude);
    return run_kernel(kGatedGemm, graph, {x}, false, OverflowPolicy{});
  };
  if (!run(1)) GTEST_SKIP() << "there is no GPU to run it on";
  EXPECT_THAT([&] { run(60'000); }, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("overflows fp16")));
}

}  // namespace
}  // namespace temper::testing
