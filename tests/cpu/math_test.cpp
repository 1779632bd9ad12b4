// The vector functions against the C library in double precision, element by element.
#include <bit>
#include <cmath>
#include <numbers>

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/simd/activations.h"
#include "cpu/on_each_width.h"
#include "support/dtype.h"

namespace temper::cpu {
namespace {

TEST_ON_EACH_WIDTH(VectorMath);

/// Floats of every exponent and sign, the special ones, and a fine grid where the functions bend.
std::vector<float> all_kinds_of_floats() {
  std::vector<float> values{0.F, -0.F, INFINITY, -INFINITY, NAN, 88.72F, 88.73F, -103.9F, 65504, 65520, 0x1p31F};
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 400009)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  for (int i = -4000; i <= 4000; ++i) values.push_back(static_cast<float>(i) / 256);
  return values;
}

void expect_close(InstructionSet set, ScalarOp op, double (*exact)(double), double relative, double absolute = 2e-45) {
  const std::vector<float> inputs = all_kinds_of_floats();
  std::vector<float> outputs(inputs.size());
  find_map(set, op, DType::kF32)({Slab::of(outputs.data(), 0), {Slab::of(inputs.data(), 0)}, 1, std::ssize(inputs)});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto expected = static_cast<float>(exact(inputs[i]));
    const bool agrees = std::isfinite(expected)
                            ? std::abs(outputs[i] - expected) <= relative * std::abs(expected) + absolute
                        : std::isnan(expected) ? std::isnan(outputs[i])
                                               : outputs[i] == expected;
    ASSERT_TRUE(agrees) << info(op).name << "(" << inputs[i] << ") is " << outputs[i] << ", not " << expected;
  }
}

TEST_P(VectorMath, IsRightOverTheWholeDomain) {
  expect_close(GetParam(), ScalarOp::kExp, [](double x) { return std::exp(x); }, 3e-7);
  expect_close(GetParam(), ScalarOp::kLog, [](double x) { return std::log(x); }, 4e-7);
  expect_close(GetParam(), ScalarOp::kExpm1, [](double x) { return std::expm1(x); }, 5e-7);
  expect_close(GetParam(), ScalarOp::kLog1p, [](double x) { return std::log1p(x); }, 5e-7);
  expect_close(GetParam(), ScalarOp::kSin, [](double x) { return std::sin(x); }, 3e-7);
  expect_close(GetParam(), ScalarOp::kCos, [](double x) { return std::cos(x); }, 3e-7);
  expect_close(GetParam(), ScalarOp::kTanh, [](double x) { return std::tanh(x); }, 4e-7);
  expect_close(GetParam(), ScalarOp::kErf, [](double x) { return std::erf(x); }, 4e-7);
  expect_close(GetParam(), ScalarOp::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 4e-7);
  expect_close(GetParam(), ScalarOp::kRound, [](double x) { return std::nearbyint(x); }, 0);
  expect_close(GetParam(), ScalarOp::kFloor, [](double x) { return std::floor(x); }, 0);
  expect_close(GetParam(), ScalarOp::kCeil, [](double x) { return std::ceil(x); }, 0);
}

// In the negative tail, rounding the exponent to f32 is what limits the relative error.
TEST_P(VectorMath, GeluKeepsItsRelativeAccuracyInTheTail) {
  expect_close(
      GetParam(), ScalarOp::kGelu, [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }, 1e-5, 1e-37);
  const auto gelu_tanh = [](double x) {
    return x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  };
  expect_close(GetParam(), ScalarOp::kGeluTanh, gelu_tanh, 3e-5, 1e-37);
}

TEST_P(VectorMath, ActivatesRowsOfAnyLengthInPlace) {
  constexpr int kRows = 3;
  constexpr int kStride = 100;
  for (const int columns : {1, 13, 77, kStride}) {
    std::vector<float> values(size_t{kRows} * kStride);
    const auto given = [](int i) { return static_cast<float>(i % 41 - 20) * (i % 7 == 0 ? 4.F : 0.25F); };
    for (int i = 0; i < kRows * kStride; ++i) values[i] = given(i);
    const Slab rows = Slab::of(values.data(), kStride);
    activation_kernels(GetParam()).silu({rows, {rows}, kRows, columns});
    for (int i = 0; i < kRows * kStride; ++i) {
      const double x = given(i);
      const double expected = i % kStride < columns ? x / (1 + std::exp(-x)) : x;
      ASSERT_NEAR(values[i], expected, 5e-7 * std::abs(expected)) << x;
    }
  }
}

TEST_P(VectorMath, CastsAsTheScalarConversionsDo) {
  const std::vector<float> inputs = all_kinds_of_floats();
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kI32, DType::kI8, DType::kU8, DType::kI64, DType::kU64}) {
    std::vector<int64_t> stored(inputs.size());
    std::vector<float> back(inputs.size());
    Converter(GetParam(), DType::kF32, dtype)(inputs.data(), stored.data(), std::ssize(inputs));
    Converter(GetParam(), dtype, DType::kF32)(stored.data(), back.data(), std::ssize(inputs));
    for (size_t i = 0; i < inputs.size(); ++i) {
      int64_t one = 0;
      store_double(dtype, &one, 0, inputs[i]);
      const auto expected = static_cast<float>(load_as_double(dtype, &one, 0));
      ASSERT_TRUE(back[i] == expected || (std::isnan(back[i]) && std::isnan(expected)))
          << dtype_name(dtype) << " of " << inputs[i];
    }
  }
}

}  // namespace
}  // namespace temper::cpu
