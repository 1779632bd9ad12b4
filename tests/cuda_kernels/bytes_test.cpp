// Products of 8-bit integers. The scales are powers of two, so the results are exact.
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
                                         {cuda::config_of(Tiling{.columns = 48}), cuda::config_of(Tiling{.split = 3}),
                                          cuda::config_of(Tiling{.rows = 128, .columns = 256, .groups = 2})}));
}

TEST(Bytes, MayBeSignedOnHopper) { check_kernel("hopper_gemm", full_range(33, 91, 48, DType::kI8)); }

TEST(Bytes, AreConvolvedAndRoundedOnHopper) {
  check_kernel(
      "hopper_gemm",
      {conv_graph(80), {cuda::config_of(Tiling{.columns = 48}), cuda::config_of(Tiling{.columns = 48, .taps = 3})}});
}

TEST(Bytes, AreMultipliedByWarps) { check_kernel("warp_gemm", full_range(5, 91, 1030, DType::kU8)); }

TEST(Bytes, AreConvolvedAndRoundedByWarps) { check_kernel("warp_gemm", {conv_graph(22)}); }

TEST(Bytes, CompileForEachArchitectureWithTensorCoresForThem) {
  expect_compiles("warp_gemm", conv_graph(32), {80, 87, 89, 120});
}

TEST(Bytes, MustComeInPairs) {
  EXPECT_THAT(objection("warp_gemm", matmul_graph(8, 8, 7)), ::testing::HasSubstr("not in pairs"));
}

}  // namespace
}  // namespace temper::testing
