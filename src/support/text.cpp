#include "support/text.h"

#include <fmt/format-inl.h>

#include <array>

// The parts of fmt that its headers declare but leave to its library.
namespace fmt::detail {
template auto dragonbox::to_decimal(float) noexcept -> dragonbox::decimal_fp<float>;
template auto dragonbox::to_decimal(double) noexcept -> dragonbox::decimal_fp<double>;
template auto thousands_sep_impl(locale_ref) -> thousands_sep_result<char>;
template auto decimal_point_impl(locale_ref) -> char;
template auto native_formatter<string_view, char, type::string_type>::format(const string_view&, context&) const
    -> appender;
}  // namespace fmt::detail

namespace temper {
namespace {

/// The length of the printable character that `rest` starts with, or 0.
size_t printable_length(std::string_view rest) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(rest[i]); };
  const unsigned lead = byte(0);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (rest.size() < length) return 0;
  unsigned code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3f);
  }
  // Below these are overlong forms, and for two bytes the C1 controls, which terminals obey.
  constexpr std::array<unsigned, 5> kLeast = {0, 0, 0xa0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= kLeast[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

}  // namespace

std::string vtext(fmt::string_view pattern, fmt::format_args arguments) { return fmt::vformat(pattern, arguments); }

std::string quote(std::string_view name) {
  std::string result = "\"";
  while (!name.empty()) {
    const size_t length = printable_length(name);
    if (length == 0) {
      result += text("\\x{:02x}", static_cast<unsigned char>(name[0]));
    } else {
      if (name[0] == '"' || name[0] == '\\') result += '\\';
      result += name.substr(0, length);
    }
    name.remove_prefix(length == 0 ? 1 : length);
  }
  return result + '"';
}

std::string byte_count_text(long long size_bytes) {
  if (size_bytes < 1024) return text("{} B", size_bytes);
  constexpr std::array<const char*, 6> kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double size = static_cast<double>(size_bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024; ++unit) size /= 1024;
  return text("{:.1f} {}", size, kUnits.at(unit));
}

}  // namespace temper
