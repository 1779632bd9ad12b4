#include "support/os/windows/win32.h"

#include <algorithm>
#include <array>
#include <locale>

namespace temper::os {
namespace {

constexpr std::wstring_view kExtended = LR"(\\?\)";
constexpr std::wstring_view kExtendedNetwork = LR"(\\?\UNC\)";
constexpr std::wstring_view kNetwork = LR"(\\)";

class WindowsErrors : public std::error_category {
 public:
  const char* name() const noexcept override { return "Windows"; }
  std::string message(int code) const override {
    std::array<wchar_t, 512> buffer{};
    constexpr DWORD kFlags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    const DWORD length = FormatMessageW(kFlags, nullptr, code, 0, buffer.data(), buffer.size(), nullptr);
    std::string sentence = to_utf8({buffer.data(), length});
    sentence.erase(sentence.find_last_not_of(" .\r\n") + 1);
    return sentence.empty() ? "Windows error " + std::to_string(code) : sentence;
  }
};

}  // namespace

std::wstring to_utf16(std::string_view utf8) {
  std::wstring utf16(utf8.size(), L'\0');
  const int size = static_cast<int>(utf8.size());
  utf16.resize(MultiByteToWideChar(CP_UTF8, 0, utf8.data(), size, utf16.data(), size));
  return utf16;
}

std::string to_utf8(std::wstring_view utf16) {
  std::string utf8(3 * utf16.size(), '\0');
  const int size = static_cast<int>(utf16.size());
  utf8.resize(WideCharToMultiByte(CP_UTF8, 0, utf16.data(), size, utf8.data(), 3 * size, nullptr, nullptr));
  return utf8;
}

std::error_code last_error() {
  const auto code = static_cast<int>(GetLastError());
  static const auto* const category = new WindowsErrors;  // Never destroyed, so usable at exit.
  return {code, *category};
}

std::wstring extended_path(const std::filesystem::path& path) {
  std::wstring full = path.native();
  std::replace(full.begin(), full.end(), L'/', L'\\');
  full = filled_string([&](wchar_t* to, DWORD size) { return GetFullPathNameW(full.c_str(), size, to, nullptr); });
  if (full.empty() || full.starts_with(kExtended) || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(kNetwork) ? full.replace(0, kNetwork.size(), kExtendedNetwork) : full.insert(0, kExtended);
}

std::filesystem::path plain_path(std::wstring_view extended) {
  if (extended.starts_with(kExtendedNetwork)) return std::wstring(kNetwork) += extended.substr(kExtendedNetwork.size());
  const bool has_drive = extended.starts_with(kExtended) && is_absolute(extended.substr(kExtended.size()));
  return extended.substr(has_drive ? kExtended.size() : 0);
}

bool is_absolute(std::wstring_view path) {
  return path.starts_with(kNetwork) || (path.size() >= 3 && path[1] == L':' && (path[2] == L'\\' || path[2] == L'/'));
}

// g++ 12's library makes UTF-8 of a path, but makes a path of a string through the C locale, which would garble every
// name outside ASCII. The linker puts this in the place of that conversion: `codecvt<wchar_t, char, mbstate_t>::do_in`.
extern "C" std::codecvt_base::result __wrap__ZNKSt7codecvtIwciE5do_inERiPKcS3_RS3_PwS5_RS5_(
    const void* /*facet*/, std::mbstate_t& /*state*/, const char* from, const char* from_end, const char*& from_next,
    wchar_t* to, wchar_t* to_end, wchar_t*& to_next) {
  const std::wstring utf16 = to_utf16({from, from_end});
  const bool fits = std::ssize(utf16) <= to_end - to;
  from_next = fits ? from_end : from;
  to_next = fits ? std::copy(utf16.begin(), utf16.end(), to) : to;
  return fits ? std::codecvt_base::ok : std::codecvt_base::partial;
}

}  // namespace temper::os
