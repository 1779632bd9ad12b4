#include "support/os/letters.h"

#include <array>

#include "support/os/windows/win32.h"

namespace temper::os {
namespace {

void change_case(std::span<std::int64_t> code_points, DWORD wanted) {
  constexpr std::int64_t kFirstPair = 0x10000;
  constexpr wchar_t kHighSurrogate = 0xd800;
  constexpr wchar_t kLowSurrogate = 0xdc00;
  for (std::int64_t& code : code_points) {
    const int length = code < kFirstPair ? 1 : 2;
    const std::array<wchar_t, 2> from = {
        static_cast<wchar_t>(length == 1 ? code : kHighSurrogate + ((code - kFirstPair) >> 10)),
        static_cast<wchar_t>(kLowSurrogate + (code & 0x3ff))};
    std::array<wchar_t, 2> to{};
    if (LCMapStringEx(LOCALE_NAME_INVARIANT, wanted | LCMAP_LINGUISTIC_CASING, from.data(), length, to.data(), length,
                      nullptr, nullptr, 0) == length)
      code = length == 1 ? to[0] : kFirstPair + ((to[0] - kHighSurrogate) << 10) + (to[1] - kLowSurrogate);
  }
}

}  // namespace

void to_lower_case(std::span<std::int64_t> code_points) { change_case(code_points, LCMAP_LOWERCASE); }

void to_upper_case(std::span<std::int64_t> code_points) { change_case(code_points, LCMAP_UPPERCASE); }

}  // namespace temper::os
