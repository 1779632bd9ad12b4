// Making text. `text` is fmt's formatting, compiled once instead of in every file.
#pragma once

#include <fmt/base.h>

#include <concepts>
#include <string>
#include <string_view>

namespace temper {

std::string vtext(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<Args...> pattern, Args&&... args) {
  return vtext(pattern.get(), fmt::make_format_args(args...));
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    if (!first) result += separator;
    result += text("{}", item);
    first = false;
  }
  return result;
}

/// `[1,3,224,224]`
template <class Range>
std::string bracketed(const Range& items) {
  return "[" + join(items, ",") + "]";
}

/// A name from a model in double quotes, with quotes and backslashes escaped, and control characters and bytes that
/// are not UTF-8 as `\xNN`, so that it stays text on a terminal.
std::string quote(std::string_view name);

/// "512 B", "3.4 MiB"
std::string byte_count_text(long long size_bytes);

/// Types with a `str()` member can be formatted.
template <class T>
concept HasStr = requires(const T& value) {
  { value.str() } -> std::same_as<std::string>;
};

}  // namespace temper

template <temper::HasStr T>
struct fmt::formatter<T> : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(value.str(), context);
  }
};
