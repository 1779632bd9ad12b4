// Facts about element types, and reading and writing single elements of any type.
#pragma once

#include <fmt/base.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "temper/tensor.h"

namespace temper {

std::span<const DType> all_dtypes();
std::optional<DType> parse_dtype(std::string_view name);

bool is_float(DType dtype);
bool is_integer(DType dtype);  ///< Bool is not one.
bool is_signed_integer(DType dtype);
/// A float with fewer than 32 bits. Arithmetic on these is done in f32.
bool is_narrow_float(DType dtype);
bool is_byte_integer(DType dtype);
/// E4M3 or E5M2: the two 8-bit floats that tensor cores multiply.
bool is_fp8(DType dtype);
int bit_width(DType dtype);

/// The finite range.
double lowest_value(DType dtype);
double highest_value(DType dtype);

/// How a float of at most 16 bits is laid out: a sign (except in e8m0), an exponent and a mantissa.
struct FloatFormat {
  enum class Specials : std::uint8_t {
    kIeee,               ///< The top exponent holds infinities and NaNs.
    kAllOnesIsNan,       ///< No infinities.
    kNegativeZeroIsNan,  ///< No infinities, and one zero.
    kNone,
  };
  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::kIeee;
};

FloatFormat float_format(DType narrow);
float decode_float(DType narrow, std::uint16_t bits);
/// Rounds to nearest, ties to even. What is too large becomes infinity, or else NaN, or else the largest value.
std::uint16_t encode_float(DType narrow, double value);

/// Element `index` of a dense host array. Conversions are those of `ScalarOp::kCast`.
double load_as_double(DType dtype, const void* data, std::int64_t index);
std::int64_t load_as_int(DType dtype, const void* data, std::int64_t index);  ///< A u64 keeps its bits.
void store_double(DType dtype, void* data, std::int64_t index, double value);
void store_int(DType dtype, void* data, std::int64_t index, std::int64_t value);

}  // namespace temper

template <>
struct fmt::formatter<temper::DType> : fmt::formatter<fmt::string_view> {
  auto format(temper::DType dtype, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(temper::dtype_name(dtype), context);
  }
};
