// Casts between numbers and strings. A number is written into a template that has a place for every character that it
// could need, with zeros in those that it does not.
#include <limits>
#include <numbers>

#include "import/onnx/operators/strings.h"

namespace temper::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The parts of the template have a row for each number, and are joined side by side.
Value side_by_side(Builder& b, Values parts) {
  for (Value& part : parts) part = b.cast(part, DType::kU8);
  return b.concat(parts, 1);
}

Value character_if(Builder& b, Value condition, char character) { return b.cast(condition, DType::kU8) * character; }

/// The powers of ten from `highest` downwards, as a row.
Value places(Builder& b, int highest, int count) { return highest - b.arange(count, 1, 2); }

Value power_of_ten(Builder& b, Value exponent, DType dtype) {
  constexpr int kHighestPower = 19;
  std::vector<std::uint64_t> powers = {1};
  while (count_of(powers) <= kHighestPower) powers.push_back(powers.back() * 10);
  return b.cast(b.take(b.constant(Tensor::copy_of(DType::kU64, {count_of(powers)}, powers.data())), exponent, 0),
                dtype);
}

Value digit_at(Builder& b, Value whole, Value place) {
  return b.map(ScalarOp::kRem, whole / power_of_ten(b, place, whole.dtype()), 10);
}

/// The digits of an integer that is not negative, at least `fewest` and at most `most`.
Value digits_of(Builder& b, Value whole, int fewest, int most) {
  const Value place = places(b, most - 1, most);
  const Value is_shown = b.less_equal(power_of_ten(b, place, whole.dtype()), whole) | b.less(place, fewest);
  return b.select(is_shown, digit_at(b, whole, place) + '0', 0);
}

/// `x * 10^exponent`, in two steps, so that the power does not overflow before the product does.
Value times_power_of_ten(Builder& b, Value x, Value exponent) {
  const Value half = b.floor(exponent / 2);
  const auto step = [&](Value y, Value power) {
    const Value factor = b.pow(10, b.abs(power));
    return b.select(b.less(power, 0), y / factor, y * factor);
  };
  return step(step(x, half), exponent - half);
}

Value format_integers(Builder& b, Value x) {
  if (x.dtype() == DType::kU64) return side_by_side(b, {digits_of(b, x, 1, 20)});
  const Value whole = as_i64(x);
  const Value bits = b.cast(whole, DType::kU64);
  const Value is_negative = b.less(whole, 0);
  return side_by_side(b,
                      {character_if(b, is_negative, '-'), digits_of(b, b.select(is_negative, 0 - bits, bits), 1, 20)});
}

Value format_floats(Builder& b, Value x) {
  constexpr int kDigits = 8;
  const Value is_finite = b.less(b.abs(x), kInfinity);
  const Value size = b.select(is_finite, b.abs(x), 0);
  // The margin stops an exact power of ten from getting too low an exponent. A value that it raises wrongly rounds up
  // to that power anyway.
  const Value estimate = b.select(b.equal(size, 0), 0, b.floor(b.log(size) / std::numbers::ln10 + 1e-12));
  const Value rounded = as_i64(b.round(times_power_of_ten(b, size, kDigits - 1 - estimate)));
  const Value has_carried = b.less_equal(1e8, rounded);
  const Value mantissa = b.select(has_carried, rounded / 10, rounded);
  const Value exponent = as_i64(estimate) + as_i64(has_carried);
  const Value is_scientific = b.less(exponent, -4) | b.less_equal(kDigits, exponent);
  const Value first_place = b.select(is_scientific, 0, exponent);

  // A place of the written number is `offset` further up in the mantissa.
  const Value offset = kDigits - 1 - first_place;
  const auto has_digits_from = [&](Value place) {
    return b.less_equal(0, place + offset) &
           b.less(0, b.map(ScalarOp::kRem, mantissa, power_of_ten(b, place + offset + 1, DType::kI64)));
  };
  const Value whole = mantissa / power_of_ten(b, offset, DType::kI64);
  const Value fraction = places(b, -1, kDigits + 3);
  const Value number =
      side_by_side(b, {digits_of(b, whole, 1, kDigits), character_if(b, has_digits_from(b.dim(-1)), '.'),
                       b.select(has_digits_from(fraction), digit_at(b, mantissa, fraction + offset) + '0', 0),
                       character_if(b, is_scientific, 'e'), character_if(b, is_scientific & b.less(exponent, 0), '-'),
                       character_if(b, is_scientific & b.less(0, exponent), '+'),
                       b.select(is_scientific, digits_of(b, b.abs(exponent), 2, 3), 0)});
  const Value word = b.select(b.is_nan(x), constant_strings(b, {"NaN"}), constant_strings(b, {"INF"}));
  const Value is_negative = b.less(x, 0) | b.less(1 / x, 0);
  return side_by_side(
      b, {character_if(b, is_negative, '-'), b.select(is_finite, number, 0), b.select(is_finite, 0, word)});
}

}  // namespace

Value format_numbers(Builder& b, Value x) {
  const Value column = b.reshape(x, {element_count(x.shape()), 1});
  const Value rows =
      compact(b, is_float(x.dtype()) ? format_floats(b, b.cast(column, DType::kF64)) : format_integers(b, column));
  return b.reshape(rows, joined(x.shape(), {rows.dim(1)}));
}

Value parse_numbers(Builder& b, Value strings, DType dtype) {
  const int axis = strings.rank() - 1;
  const Value byte = as_i64(strings);
  const auto is_letter = [&](char lower) { return b.equal(b.map(ScalarOp::kOr, byte, 'a' - 'A'), lower); };
  const auto from = [&](Value marks) { return b.less(0, b.add(Scan{Combine::kSum, axis}, {as_i64(marks)})); };
  const auto count = [&](Value marks) { return b.sum(as_i64(marks), {axis}); };
  const auto any = [&](Value marks) { return b.less(0, count(marks)); };
  // The number that the marked digits make, whose first has the place `highest`.
  const auto value_of = [&](Value marks, Value highest, DType type) {
    const Value place = highest + 1 - b.add(Scan{Combine::kSum, axis}, {as_i64(marks)});
    const Value digit = b.cast(byte - '0', type);
    const Value term =
        is_float(type) ? times_power_of_ten(b, digit, b.cast(place, type)) : digit * power_of_ten(b, place, type);
    return b.sum(b.select(marks & ~b.equal(digit, 0), term, 0), {axis});
  };
  const auto with_sign = [&](Value x, Value region) { return b.select(any(b.equal(byte, '-') & region), -x, x); };

  const Value in_exponent = from(is_letter('e'));
  const Value is_digit = b.less_equal('0', byte) & b.less_equal(byte, '9');
  const Value is_whole_digit = is_digit & ~in_exponent & ~from(b.equal(byte, '.'));
  const Value first_place = count(is_whole_digit) - 1;
  Value size = value_of(is_whole_digit, first_place, DType::kI64);
  if (!is_integer(dtype)) {
    const Value is_exponent_digit = is_digit & in_exponent;
    const Value exponent =
        with_sign(value_of(is_exponent_digit, count(is_exponent_digit) - 1, DType::kI64), in_exponent);
    size = b.select(any(is_letter('i')), kInfinity,
                    value_of(is_digit & ~in_exponent, first_place + exponent, DType::kF64));
    size = b.select(any(is_letter('a')), std::numeric_limits<double>::quiet_NaN(), size);
  }
  return b.squeeze(with_sign(size, ~in_exponent), {axis});
}

}  // namespace temper::onnx
