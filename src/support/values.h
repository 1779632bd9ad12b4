// The small languages of option values. A value that does not parse throws `BadValue`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/fail.h"
#include "temper/options.h"

namespace temper {

/// The command takes this for wrong usage.
struct BadValue : Error {
  explicit BadValue(std::string message) : Error(Code::kInvalidArgument, std::move(message)) {}
};

template <class... Args>
[[noreturn]] void refuse_value(fmt::format_string<Args...> pattern, Args&&... args) {
  throw BadValue(text(pattern, std::forward<Args>(args)...));
}

std::vector<std::string> split(std::string_view list, char separator);
/// `NAME=VALUE`. It is split at the last `=`, since names may hold one.
std::pair<std::string, std::string> split_assignment(std::string_view assignment);

std::int64_t parse_size(std::string_view digits);
/// A size that fits an `int`.
int parse_count(std::string_view digits);
/// `4GiB`, `1.5G` or `500MB`, or a number of bytes.
std::int64_t parse_bytes(std::string_view amount);
/// `8`, `1:8:32`, or `1:32`, which is tuned for its upper end.
Range parse_range(std::string_view range);
/// `1x3x224x224` or `1:8:32x128`. Nothing stands for a scalar.
std::vector<Range> parse_shape(std::string_view shape);
/// `0.5`, or `1/255`
double parse_number(std::string_view number);
/// The same, or `inf` or `nan`.
double parse_any_number(std::string_view number);

}  // namespace temper
