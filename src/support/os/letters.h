// The system's tables of Unicode.
#pragma once

#include <cstdint>
#include <span>

namespace temper::os {

// Each code point is replaced by its simple case mapping, whatever the user's language. They throw `kUnsupported` if
// the system has no tables.
void to_lower_case(std::span<std::int64_t> code_points);
void to_upper_case(std::span<std::int64_t> code_points);

}  // namespace temper::os
