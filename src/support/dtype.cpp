#include "support/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/fail.h"

namespace temper {
namespace {

enum class Family : std::uint8_t { kFloat, kSigned, kUnsigned, kBool };
using Specials = FloatFormat::Specials;

struct Facts {
  std::string_view name;
  Family family;
  int bits;
  FloatFormat format = {};
};

// In the order of `DType`.
constexpr std::array<Facts, 23> kFacts = {{
    {"f32", Family::kFloat, 32},
    {"f16", Family::kFloat, 16, {5, 10, 15, Specials::kIeee}},
    {"bf16", Family::kFloat, 16, {8, 7, 127, Specials::kIeee}},
    {"f64", Family::kFloat, 64},
    {"i8", Family::kSigned, 8},
    {"i16", Family::kSigned, 16},
    {"i32", Family::kSigned, 32},
    {"i64", Family::kSigned, 64},
    {"u8", Family::kUnsigned, 8},
    {"u16", Family::kUnsigned, 16},
    {"u32", Family::kUnsigned, 32},
    {"u64", Family::kUnsigned, 64},
    {"bool", Family::kBool, 8},
    {"f8e4m3fn", Family::kFloat, 8, {4, 3, 7, Specials::kAllOnesIsNan}},
    {"f8e4m3fnuz", Family::kFloat, 8, {4, 3, 8, Specials::kNegativeZeroIsNan}},
    {"f8e5m2", Family::kFloat, 8, {5, 2, 15, Specials::kIeee}},
    {"f8e5m2fnuz", Family::kFloat, 8, {5, 2, 16, Specials::kNegativeZeroIsNan}},
    {"f8e8m0", Family::kFloat, 8, {8, 0, 127, Specials::kAllOnesIsNan}},
    {"f4e2m1", Family::kFloat, 4, {2, 1, 1, Specials::kNone}},
    {"i4", Family::kSigned, 4},
    {"u4", Family::kUnsigned, 4},
    {"i2", Family::kSigned, 2},
    {"u2", Family::kUnsigned, 2},
}};

const Facts& facts(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  if (index >= kFacts.size()) fail(Code::kInvalidArgument, "{} is not an element type", index);
  return kFacts[index];
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// For exponents in the normal range of a double.
double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52); }

unsigned sign_bit(const FloatFormat& format) { return 1U << (format.exponent_bits + format.mantissa_bits); }
unsigned infinity_code(const FloatFormat& format) { return sign_bit(format) - (1U << format.mantissa_bits); }

unsigned largest_finite_code(const FloatFormat& format) {
  if (format.specials == Specials::kIeee) return infinity_code(format) - 1;
  return sign_bit(format) - (format.specials == Specials::kAllOnesIsNan ? 2 : 1);
}

unsigned nan_code(const FloatFormat& format, unsigned sign) {
  if (format.specials == Specials::kIeee) return sign | infinity_code(format) | 1U << (format.mantissa_bits - 1);
  if (format.specials == Specials::kAllOnesIsNan) return sign | (sign_bit(format) - 1);
  return sign_bit(format);  // A format without NaN gets its negative zero.
}

/// Only powers of two: no sign, no zero, and ties go up.
std::uint16_t encode_e8m0(double value) {
  if (!(value > 0) || std::isinf(value)) return 0xff;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return static_cast<std::uint16_t>(std::clamp(exponent + 126 + static_cast<int>(fraction >= 0.75), 0, 0xff));
}

template <class T>
T read(const void* data, std::int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * static_cast<std::int64_t>(sizeof(T)), sizeof(T));
  return value;
}

template <class T>
void write(void* data, std::int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * static_cast<std::int64_t>(sizeof(T)), &value, sizeof(T));
}

std::uint64_t read_bits(int bits, const void* data, std::int64_t index) {
  if (bits == 64) return read<std::uint64_t>(data, index);
  if (bits == 32) return read<std::uint32_t>(data, index);
  if (bits == 16) return read<std::uint16_t>(data, index);
  return read<std::uint8_t>(data, index) & ((1U << bits) - 1);
}

void write_bits(int bits, void* data, std::int64_t index, std::uint64_t value) {
  if (bits == 64) return write(data, index, value);
  if (bits == 32) return write(data, index, static_cast<std::uint32_t>(value));
  if (bits == 16) return write(data, index, static_cast<std::uint16_t>(value));
  write(data, index, static_cast<std::uint8_t>(value & ((1U << bits) - 1)));
}

template <class Integer>
Integer truncate_saturating(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return static_cast<Integer>(value);
}

}  // namespace

std::string_view dtype_name(DType dtype) { return facts(dtype).name; }
std::int64_t dtype_size_bytes(DType dtype) { return (facts(dtype).bits + 7) / 8; }

std::span<const DType> all_dtypes() {
  static constexpr auto kAll = [] {
    std::array<DType, kFacts.size()> all{};
    for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
    return all;
  }();
  return kAll;
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (const DType dtype : all_dtypes())
    if (dtype_name(dtype) == name) return dtype;
  return std::nullopt;
}

bool is_float(DType dtype) { return facts(dtype).family == Family::kFloat; }
bool is_integer(DType dtype) { return is_signed_integer(dtype) || facts(dtype).family == Family::kUnsigned; }
bool is_signed_integer(DType dtype) { return facts(dtype).family == Family::kSigned; }
bool is_narrow_float(DType dtype) { return is_float(dtype) && bit_width(dtype) < 32; }
bool is_byte_integer(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }
bool is_fp8(DType dtype) { return dtype == DType::kF8E4M3FN || dtype == DType::kF8E5M2; }
int bit_width(DType dtype) { return facts(dtype).bits; }

double highest_value(DType dtype) {
  if (dtype == DType::kBool) return 1;
  if (dtype == DType::kF64) return std::numeric_limits<double>::max();
  if (dtype == DType::kF32) return std::numeric_limits<float>::max();
  if (is_float(dtype)) return decode_float(dtype, largest_finite_code(float_format(dtype)));
  return power_of_two(bit_width(dtype) - static_cast<int>(is_signed_integer(dtype))) - 1;
}

double lowest_value(DType dtype) {
  if (dtype == DType::kF8E8M0) return decode_float(dtype, 0);
  if (is_float(dtype)) return -highest_value(dtype);
  return is_signed_integer(dtype) ? -power_of_two(bit_width(dtype) - 1) : 0;
}

FloatFormat float_format(DType narrow) {
  TEMPER_CHECK(is_narrow_float(narrow));
  return facts(narrow).format;
}

float decode_float(DType narrow, std::uint16_t bits) {
  if (narrow == DType::kF8E8M0) return bits == 0xff ? kNan : static_cast<float>(power_of_two(bits - 127));
  const FloatFormat& format = facts(narrow).format;
  const bool is_negative = (bits & sign_bit(format)) != 0;
  const unsigned code = bits & (sign_bit(format) - 1);
  if (format.specials == Specials::kNegativeZeroIsNan && is_negative && code == 0) return kNan;

  double magnitude = kInfinity;
  if (code <= largest_finite_code(format)) {
    const int exponent = std::max(static_cast<int>(code >> format.mantissa_bits), 1);
    const unsigned significand = code - (static_cast<unsigned>(exponent - 1) << format.mantissa_bits);
    magnitude = significand * power_of_two(exponent - format.bias - format.mantissa_bits);
  } else if (format.specials != Specials::kIeee || code != infinity_code(format)) {
    return kNan;
  }
  return static_cast<float>(is_negative ? -magnitude : magnitude);
}

std::uint16_t encode_float(DType narrow, double value) {
  if (narrow == DType::kF8E8M0) return encode_e8m0(value);
  const FloatFormat& format = facts(narrow).format;
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const unsigned sign = static_cast<unsigned>(bits >> 63) * sign_bit(format);
  if (std::isnan(value)) return nan_code(format, sign);

  // Count steps of the spacing at this magnitude. A carry out of the mantissa lands in the exponent, as it should.
  const double magnitude = std::min(std::abs(value), 0x1p200);
  const int exponent =
      std::max(static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023, 1 - format.bias);
  const double steps = (magnitude * power_of_two(format.mantissa_bits - exponent) + 0x1p52) - 0x1p52;
  const unsigned code =
      (static_cast<unsigned>(exponent + format.bias - 1) << format.mantissa_bits) + static_cast<unsigned>(steps);

  if (code <= largest_finite_code(format))
    return code == 0 && format.specials == Specials::kNegativeZeroIsNan ? 0 : sign | code;
  if (format.specials == Specials::kIeee) return sign | infinity_code(format);
  return format.specials == Specials::kNone ? sign | largest_finite_code(format) : nan_code(format, sign);
}

double load_as_double(DType dtype, const void* data, std::int64_t index) {
  if (dtype == DType::kF32) return read<float>(data, index);
  if (dtype == DType::kF64) return read<double>(data, index);
  if (dtype == DType::kU64) return static_cast<double>(read<std::uint64_t>(data, index));
  if (is_float(dtype)) return decode_float(dtype, static_cast<std::uint16_t>(read_bits(bit_width(dtype), data, index)));
  return static_cast<double>(load_as_int(dtype, data, index));
}

std::int64_t load_as_int(DType dtype, const void* data, std::int64_t index) {
  const Facts& type = facts(dtype);
  if (type.family == Family::kFloat) return truncate_saturating<std::int64_t>(load_as_double(dtype, data, index));
  const std::uint64_t bits = read_bits(type.bits, data, index);
  if (type.family == Family::kBool) return static_cast<std::int64_t>(bits != 0);
  if (type.family == Family::kUnsigned) return static_cast<std::int64_t>(bits);
  return static_cast<std::int64_t>(bits << (64 - type.bits)) >> (64 - type.bits);
}

void store_double(DType dtype, void* data, std::int64_t index, double value) {
  if (dtype == DType::kF32) return write(data, index, static_cast<float>(value));
  if (dtype == DType::kF64) return write(data, index, value);
  if (dtype == DType::kU64) return write(data, index, truncate_saturating<std::uint64_t>(value));
  if (dtype == DType::kBool) return write(data, index, static_cast<std::uint8_t>(value != 0));
  if (is_float(dtype)) return write_bits(bit_width(dtype), data, index, encode_float(dtype, value));
  store_int(dtype, data, index, truncate_saturating<std::int64_t>(value));
}

void store_int(DType dtype, void* data, std::int64_t index, std::int64_t value) {
  // Going through double would round twice.
  if (dtype == DType::kF32) return write(data, index, static_cast<float>(value));
  if (!is_integer(dtype)) return store_double(dtype, data, index, static_cast<double>(value));
  write_bits(bit_width(dtype), data, index, static_cast<std::uint64_t>(value));
}

}  // namespace temper
