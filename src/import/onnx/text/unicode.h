// What the string operators need to know of Unicode. It comes from the C library.
#pragma once

#include <cstdint>

#include "support/integers.h"

namespace temper::onnx {

inline constexpr int kLastCharacter = 0x10ffff;

enum class Case : std::uint8_t { kLower, kUpper };

/// Each character in that case, by code point. Those past the end have no case.
const Ints& case_table(Case wanted);

}  // namespace temper::onnx
