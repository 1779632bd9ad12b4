#include "support/values.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>

namespace temper {
namespace {

template <class T>
bool parse_whole(std::string_view digits, T& value) {
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  return error == std::errc() && end == digits.end();
}

}  // namespace

std::vector<std::string> split(std::string_view list, char separator) {
  std::vector<std::string> parts;
  if (!list.empty()) parts.emplace_back();
  for (const char character : list) {
    if (character == separator) {
      parts.emplace_back();
    } else {
      parts.back() += character;
    }
  }
  return parts;
}

std::pair<std::string, std::string> split_assignment(std::string_view assignment) {
  const size_t equals = assignment.rfind('=');
  if (equals == std::string_view::npos) refuse_value("{} is not of the form NAME=VALUE", quote(assignment));
  return {std::string(assignment.substr(0, equals)), std::string(assignment.substr(equals + 1))};
}

std::int64_t parse_size(std::string_view digits) {
  std::int64_t size = 0;
  if (!parse_whole(digits, size)) refuse_value("{} is not a size", quote(digits));
  if (size < 0) refuse_value("{} is not a size: it is negative", quote(digits));
  return size;
}

int parse_count(std::string_view digits) {
  const std::int64_t size = parse_size(digits);
  if (size > std::numeric_limits<int>::max()) refuse_value("{} is too large", size);
  return static_cast<int>(size);
}

std::int64_t parse_bytes(std::string_view amount) {
  const std::string_view digits = amount.substr(0, amount.find_first_not_of("0123456789."));
  std::string unit;
  for (const unsigned char c : amount.substr(digits.size()))
    if (c != ' ') unit += static_cast<char>(std::toupper(c));
  const size_t power = unit.empty() ? 0 : std::string_view("KMGT").find(unit[0]) + 1;
  if (power > 0) unit.erase(0, 1);
  double count = 0;
  const bool is_known = parse_whole(digits, count) && (unit.empty() || unit == "B" || (power > 0 && unit == "IB"));
  const double size_bytes = count * std::pow(unit == "B" ? 1000 : 1024, power);
  if (!is_known || size_bytes < 1 || size_bytes >= 0x1p63)
    refuse_value("{} is not an amount of memory, such as 4GiB or 500MB", quote(amount));
  return static_cast<std::int64_t>(size_bytes);
}

Range parse_range(std::string_view range) {
  const std::vector<std::string> parts = split(range, ':');
  if (parts.empty() || parts.size() > 3) refuse_value("{} is neither a size nor MIN:OPT:MAX", quote(range));
  const Range result(parse_size(parts.front()), parse_size(parts[parts.size() / 2]), parse_size(parts.back()));
  if (result.min > result.opt || result.opt > result.max)
    refuse_value("the range {} is MIN:OPT:MAX, and needs min <= opt <= max", quote(range));
  return result;
}

std::vector<Range> parse_shape(std::string_view shape) {
  std::vector<Range> ranges;
  for (const std::string& part : split(shape, 'x')) ranges.push_back(parse_range(part));
  return ranges;
}

double parse_any_number(std::string_view number) {
  const size_t slash = number.find('/');
  double value = 0;
  double divisor = 1;
  if (!parse_whole(number.substr(0, slash), value) ||
      (slash != std::string_view::npos && !parse_whole(number.substr(slash + 1), divisor)))
    refuse_value("{} is not a number", quote(number));
  return value / divisor;
}

double parse_number(std::string_view number) {
  const double value = parse_any_number(number);
  if (!std::isfinite(value)) refuse_value("{} is not a number", quote(number));
  return value;
}

}  // namespace temper
