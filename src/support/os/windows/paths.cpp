#include "support/os/paths.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <tuple>

#include "support/os/windows/win32.h"

namespace temper::os {

namespace fs = std::filesystem;

namespace {

using OwnedHandle = std::unique_ptr<void, decltype(&CloseHandle)>;

/// Null on failure. It may be a folder.
OwnedHandle open_name(const fs::path& path, DWORD access = FILE_READ_ATTRIBUTES) {
  const HANDLE file = CreateFileW(extended_path(path).c_str(), access, kShareAll, nullptr, OPEN_EXISTING,
                                  FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  return {file == INVALID_HANDLE_VALUE ? nullptr : file, CloseHandle};
}

std::optional<std::tuple<DWORD, DWORD, DWORD>> identity_of(const OwnedHandle& file) {
  BY_HANDLE_FILE_INFORMATION information{};
  if (!file || !GetFileInformationByHandle(file.get(), &information)) return std::nullopt;
  return std::tuple(information.dwVolumeSerialNumber, information.nFileIndexHigh, information.nFileIndexLow);
}

std::uint64_t from_halves(DWORD high, DWORD low) { return std::uint64_t{high} << 32 | low; }

}  // namespace

FileStatus status_of_handle(HANDLE file) {
  const DWORD type = GetFileType(file);
  BY_HANDLE_FILE_INFORMATION information{};
  if (type != FILE_TYPE_DISK || !GetFileInformationByHandle(file, &information))
    return {type == FILE_TYPE_PIPE ? FileKind::kPipe : FileKind::kDevice};
  // Windows counts steps of 100 ns from 1601.
  constexpr std::uint64_t kStepsUntil1970 = 116'444'736'000'000'000;
  const FILETIME& time = information.ftLastWriteTime;
  const std::chrono::nanoseconds modified((from_halves(time.dwHighDateTime, time.dwLowDateTime) - kStepsUntil1970) *
                                          100);
  if ((information.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0) return {FileKind::kFolder, 0, modified};
  return {FileKind::kRegular, from_halves(information.nFileSizeHigh, information.nFileSizeLow), modified};
}

FileStatus status_of(const fs::path& path) {
  // Opening a pipe would take its connection.
  if (const std::wstring name = extended_path(path); name.starts_with(LR"(\\.\)"))
    return {_wcsnicmp(name.c_str(), LR"(\\.\pipe\)", 9) == 0 ? FileKind::kPipe : FileKind::kDevice};
  const OwnedHandle file = open_name(path);
  return file ? status_of_handle(file.get()) : FileStatus{};
}

bool is_same_file(const fs::path& first, const fs::path& second) {
  // Some file systems keep an identity only while the file is open.
  const OwnedHandle one = open_name(first);
  const OwnedHandle other = open_name(second);
  return identity_of(one) && identity_of(one) == identity_of(other);
}

fs::path real_path(const fs::path& path, std::error_code& error) {
  const OwnedHandle file = open_name(path);
  error = file ? std::error_code() : last_error();
  if (error) return {};
  const std::wstring real =
      filled_string([&](wchar_t* to, DWORD size) { return GetFinalPathNameByHandleW(file.get(), to, size, 0); });
  return plain_path(real.empty() ? extended_path(path) : real);  // RAM disks and the like cannot say.
}

std::vector<fs::path> list_folder(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> paths;
  WIN32_FIND_DATAW entry{};
  const HANDLE search = FindFirstFileW(extended_path(folder / "*").c_str(), &entry);
  error = search != INVALID_HANDLE_VALUE ? std::error_code() : last_error();
  if (error) return paths;
  const OwnedHandle owner(search, FindClose);
  do {
    if (const std::wstring_view name = entry.cFileName; name != L"." && name != L"..") paths.push_back(folder / name);
  } while (FindNextFileW(search, &entry));
  if (GetLastError() != ERROR_NO_MORE_FILES) error = last_error();
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::error_code create_folders(const fs::path& folder) {
  if (is_folder(folder)) return {};
  if (folder.has_relative_path() && folder.has_parent_path()) create_folders(folder.parent_path());
  if (CreateDirectoryW(extended_path(folder).c_str(), nullptr)) return {};
  const std::error_code error = last_error();
  return is_folder(folder) ? std::error_code() : error;  // Another process may have been first.
}

std::error_code remove_file(const fs::path& path) {
  return DeleteFileW(extended_path(path).c_str()) ? std::error_code() : last_error();
}

std::error_code touch(const fs::path& path) {
  FILETIME now{};
  GetSystemTimeAsFileTime(&now);
  const OwnedHandle file = open_name(path, FILE_WRITE_ATTRIBUTES);
  return file && SetFileTime(file.get(), nullptr, nullptr, &now) ? std::error_code() : last_error();
}

}  // namespace temper::os
