// The small languages of option values. A value that does not parse throws `UsageError`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "temper/options.h"

namespace temper::cli {

std::vector<std::string> split(std::string_view list, char separator);
/// `NAME=VALUE`. It is split at the last `=`, since names may hold one.
std::pair<std::string, std::string> split_assignment(std::string_view assignment);

std::int64_t parse_size(std::string_view digits);
/// `4GiB`, `1.5G` or `500MB`, or a number of bytes.
std::int64_t parse_bytes(std::string_view amount);
/// `8`, `1:8:32`, or `1:32`, which is tuned for its upper end.
Range parse_range(std::string_view range);
/// `1x3x224x224` or `1:8:32x128`. Nothing stands for a scalar.
std::vector<Range> parse_shape(std::string_view shape);
/// `0.5`, or `1/255`
double parse_number(std::string_view number);

}  // namespace temper::cli
