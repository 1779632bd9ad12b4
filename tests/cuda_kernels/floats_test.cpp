// GEMMs of f32: rounded to TF32, and exact as split products.
#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <limits>

#include "backends/cuda/kernels/hopper_gemm.h"
#include "cuda_kernels/check_kernel.h"
#include "ir/builder.h"
#include "support/tensors.h"

namespace temper::testing {
namespace {

constexpr int64_t kRows = 40;
constexpr int64_t kColumns = 48;
/// Both operands are rounded to 11 bits.
constexpr double kTf32Tolerance = 5e-4;

class FloatGemm : public ::testing::TestWithParam<std::string_view> {
 protected:
  static std::optional<Tensor> multiply(const Tensor& x, const Tensor& w, bool allow_tf32 = false) {
    Builder b(Folding::kOff);
    b.output("y", b.add(MatMul{}, {b.input("x", type_of(x)), b.constant(w)}));
    return run_kernel(GetParam(), b.finish(), {x}, allow_tf32);
  }

  /// By a chain of FMAs in `Float`.
  template <class Float>
  static Tensor multiply_on_host(const Tensor& x, const Tensor& w) {
    const std::vector<double> a = to_doubles(x);
    const std::vector<double> b = to_doubles(w);
    const int64_t k = std::ssize(a) / kRows;
    std::vector<double> sums;
    for (int64_t i = 0; i < kRows * kColumns; ++i) {
      Float sum = 0;
      for (int64_t j = 0; j < k; ++j)
        sum = std::fma(static_cast<Float>(a[i / kColumns * k + j]), static_cast<Float>(b[i % kColumns * k + j]), sum);
      sums.push_back(sum);
    }
    return tensor_of_doubles(DType::kF64, {kRows, kColumns}, sums);
  }

  static void expect_as_accurate_as_fma(const Tensor& x, const Tensor& w) {
    const std::optional<Tensor> actual = multiply(x, w);
    if (!actual) GTEST_SKIP() << "there is no GPU to run it on";
    const Tensor exact = multiply_on_host<double>(x, w);
    const double error = relative_error(convert(*actual, DType::kF64), exact);
    const double fma_error = relative_error(multiply_on_host<float>(x, w), exact);
    EXPECT_LE(error, 2 * fma_error);
  }
};

INSTANTIATE_TEST_SUITE_P(, FloatGemm, ::testing::Values("hopper_gemm", "warp_gemm"),
                         [](const auto& test) { return std::string(test.param); });

// Truncation errs towards zero, which adds up when all terms have one sign.
TEST_P(FloatGemm, IsWithinTwiceTheErrorOfFmaAtAnyK) {
  for (const int64_t k : {GetParam() == "warp_gemm" ? 16 : 32, 64, 768, 32768}) {
    for (const double low : {-1, 0}) {
      SCOPED_TRACE(text("K = {}, from {} to 1", k, low));
      expect_as_accurate_as_fma(random_tensor(DType::kF32, {kRows, k}, 1, low, 1),
                                random_tensor(DType::kF32, {kColumns, k}, 2, low, 1));
    }
  }
}

TEST_P(FloatGemm, IsWithinTwiceTheErrorOfFmaAtAnyMagnitude) {
  constexpr int64_t kK = 128;
  for (const auto& [x_size, w_size] : {std::pair(3.4e38, 1e-30),
                                       {1e-30, 3.4e38},
                                       {1e-18, 1e-18},
                                       {1e18, 1e18},
                                       {1e30, 1},
                                       {1e-36, 1e30},
                                       {1e30, 1e-36}}) {
    SCOPED_TRACE(text("{} by {}", x_size, w_size));
    expect_as_accurate_as_fma(random_tensor(DType::kF32, {kRows, kK}, 1, -x_size, x_size),
                              random_tensor(DType::kF32, {kColumns, kK}, 2, -w_size, w_size));
  }
}

TEST_P(FloatGemm, KeepsInfinitiesAndNans) {
  constexpr int64_t kK = 64;
  Tensor x = random_tensor(DType::kF32, {kRows, kK}, 1);
  Tensor w = random_tensor(DType::kF32, {kColumns, kK}, 2);
  x.elements<float>()[3] = std::numeric_limits<float>::infinity();
  x.elements<float>()[2 * kK + 40] = std::bit_cast<float>(0x7fffffff);
  w.elements<float>()[5 * kK + 9] = -std::numeric_limits<float>::infinity();
  for (const bool allow_tf32 : {false, true}) {
    const std::optional<Tensor> actual = multiply(x, w, allow_tf32);
    if (!actual) GTEST_SKIP() << "there is no GPU to run it on";
    EXPECT_LE(relative_error(convert(*actual, DType::kF64), multiply_on_host<double>(x, w)), kTf32Tolerance);
  }
}

// Truncating the operands would make each of these sums 3e-4 too small.
TEST_P(FloatGemm, RoundsToTf32WithoutBias) {
  const Tensor x = random_tensor(DType::kF32, {kRows, 1024}, 1, 0, 1);
  const Tensor w = random_tensor(DType::kF32, {kColumns, 1024}, 2, 0, 1);
  const std::optional<Tensor> actual = multiply(x, w, true);
  if (!actual) GTEST_SKIP() << "there is no GPU to run it on";
  EXPECT_LE(relative_error(convert(*actual, DType::kF64), multiply_on_host<double>(x, w)), 5e-5);
}

TEST_P(FloatGemm, ConvolvesInBothPrecisions) {
  const Convolution conv{"2,9,11", 72, 44, "3,3", "strides=[2,1], pads_before=[1,1], pads_after=[1,1]", 2, "f32"};
  check_kernel(GetParam(), {conv.graph()});
  check_kernel(GetParam(), {.graph = conv.graph(), .tolerance = kTf32Tolerance, .allow_tf32 = true});
}

TEST(FloatGemmForms, AllRunOnHopper) {
  using Tiling = cuda::HopperGemm::Tiling;
  std::vector<std::string> configs;
  for (const Tiling& tiling : {Tiling{.m = 128, .n = 128, .k = 32, .warpgroups = 2, .multicast = 2},
                               Tiling{.n = 48, .k = 16, .taps = 3, .split_k = 2},
                               Tiling{.m = 128, .n = 16, .k = 8, .ping_pong = 2, .taps = 3}})
    configs.push_back(cuda::config_of(tiling));
  const Convolution conv{.image = "2,37,41", .channels = 36, .columns = 100, .dtype = "f32"};
  check_kernel("hopper_gemm", {conv.graph(), configs});
  check_kernel("hopper_gemm",
               {.graph = conv.graph(), .configs = configs, .tolerance = kTf32Tolerance, .allow_tf32 = true});
}

TEST(FloatGemmForms, IncludeTwoActivationsInTf32) {
  check_kernel("hopper_gemm", {.graph = "x: f32[3,70,44]; y: f32[3,50,44]; return matmul(x, y)",
                               .tolerance = kTf32Tolerance,
                               .allow_tf32 = true});
}

TEST(FloatGemmForms, IncludeStems) {
  for (const Convolution& conv :
       {Convolution{"2,37,45", 3, 72, "7,7", "strides=[2,2], pads_before=[3,3], pads_after=[3,3]", 1, "f32"},
        Convolution{"2,4,9,21", 2, 10, "2,3,3", "dilations=[2,1,2]", 1, "f32"}}) {
    check_kernel("stem_conv", {conv.graph()});
    check_kernel("stem_conv", {.graph = conv.graph(), .tolerance = kTf32Tolerance, .allow_tf32 = true});
  }
}

TEST(FloatGemmForms, CompileForEachArchitecture) {
  expect_compiles("warp_gemm", linear_graph("33", 91, 77, "f32"), {80, 87, 89, 120});
  EXPECT_THAT(objection("warp_gemm", linear_graph("8", 8, 8, "f32")), ::testing::HasSubstr("FMA is more accurate"));
}

}  // namespace
}  // namespace temper::testing
