// windows.h, and conversions to and from what it takes.
#pragma once

#include <windows.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "support/os/paths.h"

namespace temper::os {

// What is not valid in the one encoding becomes U+FFFD in the other.
std::wstring to_utf16(std::string_view utf8);
std::string to_utf8(std::wstring_view utf16);

/// `GetLastError`, with its message in UTF-8.
std::error_code last_error();

/// The string that `fill(buffer, capacity)` gives, in the manner of `GetFullPathNameW`. Empty on failure.
template <class Fill>
std::wstring filled_string(const Fill& fill) {
  for (std::wstring buffer(MAX_PATH, L'\0');; buffer.resize(2 * buffer.size())) {
    const DWORD length = fill(buffer.data(), static_cast<DWORD>(buffer.size()));
    if (length < buffer.size()) return buffer.substr(0, length);
  }
}

/// The absolute form that starts with `\\?\`, which may be of any length, or a device's `\\.\` form.
std::wstring extended_path(const std::filesystem::path& path);
/// The inverse, for people to read.
std::filesystem::path plain_path(std::wstring_view extended);

/// `path::is_absolute` does not know network paths.
bool is_absolute(std::wstring_view path);

inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

FileStatus status_of_handle(HANDLE file);

}  // namespace temper::os
