// A group norm whose moments come from the epilogue of the GEMM before it.
#include <gmock/gmock.h>

#include <limits>

#include "backends/cuda/kernels/hopper_gemm.h"
#include "backends/cuda/kernels/warp_gemm.h"
#include "cuda_kernels/check_kernel.h"
#include "ir/text.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr std::string_view kGemmGroupNorm = "hopper_gemm_group_norm";

template <class Tiling = cuda::HopperGemm::Tiling>
std::string with_norm_tiling(const Tiling& tiling, std::string_view norm) {
  return text("{},{},kernels=1", cuda::config_of(tiling), norm);
}

TEST(GemmGroupNorm, SeparatesImagesThatShareATileAndKeepsTheResidualStream) {
  check_kernel(
      kGemmGroupNorm,
      {R"(x: f16[n,h,k,24]; r: f16[n,h,k,80]; w: f16[80,3,3,24]; bias: f16[1,1,1,80]; bias2: f16[1,1,1,80]
    y = add(add(conv(x, w, pads_before=[1,1], pads_after=[1,1]), bias), r)
    z = mul(reshape(layer_norm(reshape(y, shape=[n,h,k,8,10]), axes=[1,2,4]), shape=[n,h,k,80]), bias2)
    return mul(z, sigmoid(z)), y)",
       {with_norm_tiling({.m = 128, .n = 32, .k = 32, .ping_pong = 2, .taps = 3}, "lanes=8,vectors=5,rows=32,splits=3"),
        with_norm_tiling({.m = 192, .n = 96, .k = 32, .warpgroups = 3, .multicast = 2},
                         "lanes=8,vectors=10,rows=16,splits=1")},
       {{{"n", 3}, {"h", 13}, {"k", 11}},
        {{"n", 70}, {"h", 1}, {"k", 2}},
        {{"n", 1}, {"h", 1}, {"k", 1}},
        {{"n", 2}, {"h", 97}, {"k", 101}}}});
}

TEST(GemmGroupNorm, CountsOnlyThePhasesThatATransposedConvolutionKeeps) {
  check_kernel(kGemmGroupNorm, {R"(x: bf16[3,7,9,16]; w: bf16[24,3,3,16]
    y = conv_transpose(x, w, strides=[2,2], pads_before=[1,1], pads_after=[1,1])
    return layer_norm(reshape(y, shape=[3,13,17,6,4]), axes=[1,2,4]))"});
}

TEST(GemmGroupNorm, TakesAnInstanceNormOfAGroupedConvolution) {
  // The groups are merged, so the infinity meets zeros, and the sums beside it are repaired.
  const Tensor x = random_tensor(DType::kF32, {2, 19, 17, 32}, 1);
  x.elements<float>()[3003] = std::numeric_limits<float>::infinity();
  check_kernel(kGemmGroupNorm, {.graph = R"(x: f16[2,19,17,32]; w: f16[40,3,3,8]; bias: f16[1,1,1,40]
    return layer_norm(add(conv(x, w, groups=4, strides=[2,2]), bias), axes=[1,2]))",
                                .inputs = Tensors{convert(x, DType::kF16)}});
}

TEST(GemmGroupNorm, RunsOnEveryGpuWithTensorCores) {
  using Tiling = cuda::WarpGemm::Tiling;
  const KernelCase options = {
      R"(x: f16[3,21,19,6]; w: f16[72,3,3,6]
    return layer_norm(reshape(conv(x, w), shape=[3,19,17,3,24]), axes=[1,2,4]))",
      {with_norm_tiling(Tiling{.m = 32, .n = 32, .k = 32, .m_warps = 2, .n_warps = 2, .k_warps = 2},
                        "lanes=8,vectors=3,rows=64,splits=2")}};
  expect_compiles("warp_gemm_group_norm", options.graph, {75});
  check_kernel("warp_gemm_group_norm", options);
}

TEST(GemmGroupNorm, LosesNoVarianceToALargeMeanAndKeepsAnInfinityInItsImage) {
  constexpr int64_t kPixels = 301;
  Tensor x = random_tensor(DType::kF32, {3, kPixels, 32}, 1);
  x.elements<float>()[2 * kPixels * 32] = std::numeric_limits<float>::infinity();
  check_kernel(kGemmGroupNorm, {.graph = R"(x: f32[3,301,32]; w: f32[48,32]
    return layer_norm(reshape(add(matmul(x, w), 1000), shape=[3,301,2,24]), axes=[1,3]))",
                                .inputs = Tensors{x},
                                .tolerance = 3e-4});
}

TEST(GemmGroupNorm, MeasuresWhatIsStoredAndRepeatsBitForBit) {
  // Each sum is rounded to 4096, so the image is constant and its norm is zero.
  const Graph constant = with_weights(parse_graph(R"(x: f16[1,64,64,16]; w: f16[32,1,1,16]
    return layer_norm(reshape(add(mul(conv(x, w), 0.05), 4096), shape=[1,64,64,8,4]), axes=[1,2,4]))"),
                                      {"w"});
  const Tensor x = random_tensor(DType::kF16, {1, 64, 64, 16}, 1);
  const std::optional<Tensor> zeros = run_kernel(kGemmGroupNorm, constant, {x}, false);
  if (!zeros) GTEST_SKIP() << "there is no GPU to run it on";
  EXPECT_THAT(to_doubles(*zeros), ::testing::Each(0.0));

  const Graph graph = with_weights(
      parse_graph("x: f16[1,64,64,16]; w: f16[32,3,3,16]; return layer_norm(conv(x, w), axes=[1,2])"), {"w"});
  EXPECT_EQ(to_doubles(run_kernel(kGemmGroupNorm, graph, {x}, false).value()),
            to_doubles(run_kernel(kGemmGroupNorm, graph, {x}, false).value()));
}

}  // namespace
}  // namespace temper::testing
