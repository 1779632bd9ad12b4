// GEMMs of 8-bit integers and of FP8. The integers' scales are powers of two, so their results are exact.
#include <gmock/gmock.h>

#include "backends/cuda/kernels/hopper_gemm.h"
#include "cuda_kernels/check_kernel.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

using Tiling = cuda::HopperGemm::Tiling;

std::string matmul_graph(int rows, int columns, int depth, std::string_view dtype = "u8") {
  return text("x: {3}[{0},{2}]; w: i8[{1},{2}]; return matmul(x, w)", rows, columns, depth, dtype);
}

KernelCase full_range(int rows, int columns, int depth, DType dtype, std::vector<std::string> configs = {}) {
  const int low = dtype == DType::kU8 ? 0 : -128;
  return {.graph = matmul_graph(rows, columns, depth, dtype_name(dtype)),
          .configs = std::move(configs),
          .inputs = {{random_tensor(dtype, {rows, depth}, 1, low, low + 255)}}};
}

std::string conv_graph(int channels) {
  return text(
      "x: u8[2,9,11,{0}]; w: i8[40,3,3,{0}]; r: u8[2,5,11,40];"
      "y = cast(conv(x, w, strides=[2,1], pads_before=[1,1], pads_after=[1,1]), to=f32);"
      "z = add(mul(y, 0.0078125), mul(cast(r, to=f32), -8));"
      "return cast(min(max(add(round(z), 3), 3), 255), to=u8)",
      channels);
}

TEST(Bytes, AreMultipliedByHoppersKernelInEachForm) {
  check_kernel("hopper_gemm", full_range(77, 200, 656, DType::kU8,
                                         {cuda::config_of(Tiling{.n = 48}), cuda::config_of(Tiling{.split_k = 3}),
                                          cuda::config_of(Tiling{.m = 128, .n = 256, .warpgroups = 2})}));
}

TEST(Bytes, MayBeSignedOnHopper) { check_kernel("hopper_gemm", full_range(33, 91, 48, DType::kI8)); }

TEST(Bytes, AreConvolvedAndRoundedOnHopper) {
  check_kernel("hopper_gemm",
               {conv_graph(80), {cuda::config_of(Tiling{.n = 48}), cuda::config_of(Tiling{.n = 48, .taps = 3})}});
}

/// Sixteen columns of bytes are written at a time.
constexpr std::string_view kWideByteEpilogue =
    "x: u8[300,96]; w: i8[272,96]; bias: i8[1,272];"
    "z = add(mul(cast(matmul(x, w), to=f32), 0.0078125), cast(bias, to=f32));"
    "return cast(min(max(round(z), 0), 255), to=u8)";

TEST(Bytes, AreStoredInRunsOfSixteen) {
  check_kernel("hopper_gemm",
               {std::string(kWideByteEpilogue),
                {cuda::config_of(Tiling{.n = 128}), cuda::config_of(Tiling{.n = 128, .k = 32, .split_k = 2}),
                 cuda::config_of(Tiling{.m = 128, .n = 256, .warpgroups = 2})}});
  check_kernel("warp_gemm",
               {std::string(kWideByteEpilogue), {"m=64,n=128,k=64,m_warps=4,n_warps=1,k_warps=1,stages=2"}});
}

TEST(Bytes, AreMultipliedByWarps) { check_kernel("warp_gemm", full_range(5, 91, 1030, DType::kU8)); }

TEST(Bytes, AreConvolvedAndRoundedByWarps) { check_kernel("warp_gemm", {conv_graph(22)}); }

TEST(Bytes, CompileForEachArchitectureWithTensorCoresForThem) {
  expect_compiles("warp_gemm", conv_graph(32), {75, 80, 87, 89, 120});
}

std::string fp8_graph(int rows, int columns, int depth, std::string_view x = "f8e4m3fn",
                      std::string_view w = "f8e4m3fn") {
  return text("x: {3}[{0},{2}]; w: {4}[{1},{2}]; return matmul(x, w)", rows, columns, depth, x, w);
}

/// Hopper's `wgmma` keeps about 14 bits of an FP8 sum.
constexpr double kShortSumTolerance = 2e-3;

TEST(Fp8, IsMultipliedByHoppersKernelInEachForm) {
  check_kernel("hopper_gemm", {.graph = fp8_graph(77, 200, 656),
                               .configs = {cuda::config_of(Tiling{.n = 48}), cuda::config_of(Tiling{.split_k = 3}),
                                           cuda::config_of(Tiling{.m = 128, .n = 256, .warpgroups = 2})},
                               .tolerance = kShortSumTolerance});
  check_kernel("hopper_gemm", {.graph = fp8_graph(33, 91, 48, "f8e5m2"), .tolerance = kShortSumTolerance});
}

TEST(Fp8, IsConvolvedOnHopper) {
  check_kernel("hopper_gemm", {.graph = "x: f8e4m3fn[2,9,11,80]; w: f8e4m3fn[40,3,3,80];"
                                        "return conv(x, w, strides=[2,1], pads_before=[1,1], pads_after=[1,1])",
                               .tolerance = kShortSumTolerance});
}

TEST(Fp8, IsMultipliedByWarps) {
  check_kernel("warp_gemm", {fp8_graph(5, 91, 1030)});
  check_kernel("warp_gemm", {fp8_graph(40, 24, 64, "f8e4m3fn", "f8e5m2")});
}

TEST(Fp8, HasEveryValueWidenedRightByWarps) {
  for (const DType dtype : {DType::kF8E4M3FN, DType::kF8E5M2}) {
    // One launch for the small half of the magnitudes, which would vanish beside the rest, and one for the large.
    for (const int first : {0, 60}) {
      Tensor x = Tensor::empty(dtype, {4, 32});
      for (int i = 0; i < 128; ++i) static_cast<std::uint8_t*>(x.data())[i] = (first + i / 2) | (i % 3 == 0 ? 0x80 : 0);
      check_kernel("warp_gemm", {.graph = fp8_graph(4, 16, 32, dtype_name(dtype)), .inputs = {{x}}});
    }
  }
}

TEST(Fp8, CompilesForEachArchitectureWithTensorCores) {
  expect_compiles("warp_gemm", fp8_graph(64, 64, 64), {75, 80, 87, 89, 120});
}

TEST(Bytes, MayBeOddInNumber) { check_kernel("warp_gemm", full_range(19, 24, 77, DType::kI8)); }

TEST(Bytes, AreConvolvedInGroups) {
  for (const std::string_view tactic : {"hopper_gemm", "warp_gemm"}) {
    check_kernel(tactic, {"x: u8[2,9,11,96]; w: i8[96,3,3,8]; return conv(x, w, groups=12, pads_before=[1,1])"});
  }
}

}  // namespace
}  // namespace temper::testing
