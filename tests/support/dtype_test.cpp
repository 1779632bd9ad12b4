#include "support/dtype.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "support/tensors.h"

namespace temper {
namespace {

double round_to(DType dtype, double value) { return decode_float(dtype, encode_float(dtype, value)); }

// The ranges are those of the formats' specifications.
TEST(NarrowFloats, HaveTheirPublishedRanges) {
  EXPECT_EQ(highest_value(DType::kF16), 65504);
  EXPECT_EQ(highest_value(DType::kBF16), 0x1.fep127);
  EXPECT_EQ(highest_value(DType::kF8E4M3FN), 448);
  EXPECT_EQ(highest_value(DType::kF8E4M3FNUZ), 240);
  EXPECT_EQ(highest_value(DType::kF8E5M2), 57344);
  EXPECT_EQ(highest_value(DType::kF8E5M2FNUZ), 57344);
  EXPECT_EQ(highest_value(DType::kF4E2M1), 6);
  EXPECT_EQ(decode_float(DType::kF16, 1), 0x1p-24);
  EXPECT_EQ(decode_float(DType::kF8E4M3FN, 1), 0x1p-9);
  EXPECT_EQ(decode_float(DType::kF8E8M0, 127), 1);
}

TEST(NarrowFloats, EveryCodeSurvivesDecodingAndEncoding) {
  for (const DType dtype : all_dtypes()) {
    for (int code = 0; is_narrow_float(dtype) && code < 1 << bit_width(dtype); ++code) {
      const float value = decode_float(dtype, code);
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode_float(dtype, value), code) << dtype_name(dtype);
    }
  }
}

TEST(NarrowFloats, RoundTiesToEvenAndOverflowAsTheFormatAllows) {
  EXPECT_EQ(round_to(DType::kF16, 2049), 2048);
  EXPECT_EQ(round_to(DType::kF16, 2051), 2052);
  EXPECT_EQ(round_to(DType::kF16, 65519), 65504);
  EXPECT_TRUE(std::isinf(round_to(DType::kF16, 65520)));
  EXPECT_TRUE(std::isnan(round_to(DType::kF8E4M3FN, 1000)));
  EXPECT_EQ(round_to(DType::kF4E2M1, -1000), -6);
  EXPECT_EQ(encode_float(DType::kF8E4M3FNUZ, -0.0), 0);
}

TEST(Convert, ToF16InBulkAgreesWithOneAtATime) {
  const Tensor x = Tensor::empty(DType::kF32, {1 << 20});
  for (std::uint32_t i = 0; i < 1 << 20; ++i)
    x.elements<float>()[i] = std::bit_cast<float>(i << 12 | (i % 3 == 0 ? 1 : 0));
  const Tensor narrow = convert(x, DType::kF16);
  for (int i = 0; i < 1 << 20; ++i)
    ASSERT_EQ(narrow.elements<std::uint16_t>()[i], encode_float(DType::kF16, x.elements<float>()[i])) << i;
}

TEST(Convert, ToIntegersTruncatesThenWraps) {
  const Tensor x = tensor_of_doubles(DType::kF64, {4}, {-1.9, 300.5, NAN, 1e30});
  EXPECT_EQ(to_ints(convert(x, DType::kU8)), (Ints{255, 44, 0, 255}));
  EXPECT_EQ(to_ints(convert(x, DType::kI4)), (Ints{-1, -4, 0, -1}));
  EXPECT_EQ(to_ints(convert(x, DType::kI64)).back(), INT64_MAX);
}

}  // namespace
}  // namespace temper
