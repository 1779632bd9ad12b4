#include "support/os/file.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "support/fail.h"
#include "support/os/windows/win32.h"

namespace temper::os {

namespace fs = std::filesystem;

namespace {

[[noreturn]] void fail_to(std::string_view action) {
  fail(Code::kFile, "cannot {} the file: {}", action, last_error().message());
}

HANDLE handle_of(File::Handle handle) { return reinterpret_cast<HANDLE>(handle); }

File::Handle checked_handle(HANDLE file, std::string_view action) {
  if (file == INVALID_HANDLE_VALUE) fail_to(action);
  return reinterpret_cast<File::Handle>(file);
}

File::Handle open_file(const fs::path& path, DWORD access, DWORD disposition, DWORD flags, std::string_view action) {
  const std::wstring name = extended_path(path);
  return checked_handle(CreateFileW(name.c_str(), access, kShareAll, nullptr, disposition, flags, nullptr), action);
}

/// Network drives refuse much more in one call.
DWORD part_of(std::size_t size_bytes) { return static_cast<DWORD>(std::min<std::size_t>(size_bytes, 16 << 20)); }

OVERLAPPED at_offset(std::uint64_t offset) {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return position;
}

std::size_t read_part(HANDLE file, std::span<char> to, OVERLAPPED* position) {
  DWORD count = 0;
  if (ReadFile(file, to.data(), part_of(to.size()), &count, position)) return count;
  if (GetLastError() != ERROR_HANDLE_EOF && GetLastError() != ERROR_BROKEN_PIPE) fail_to("read");
  return 0;
}

fs::path unused_name(const fs::path& folder) {
  static std::atomic<int> count = 0;
  while (true) {
    fs::path name = folder / text(".temper-{}-{}.tmp", GetCurrentProcessId(), count++);
    if (!os::exists(name)) return name;
  }
}

/// Empty if the file is absent, or its file system has no permissions.
std::vector<char> permissions_of(const fs::path& path) {
  const std::wstring name = extended_path(path);
  DWORD size_bytes = 0;
  GetFileSecurityW(name.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size_bytes);
  std::vector<char> descriptor(size_bytes);
  if (!GetFileSecurityW(name.c_str(), DACL_SECURITY_INFORMATION, descriptor.data(), size_bytes, &size_bytes)) return {};
  return descriptor;
}

bool delete_when_closed(HANDLE file, bool is_wanted) {
  FILE_DISPOSITION_INFO disposition{is_wanted};
  return SetFileInformationByHandle(file, FileDispositionInfo, &disposition, sizeof disposition);
}

/// Unlike `MoveFileExW`, this replaces a file that others are reading. It needs NTFS.
bool rename_as_posix_does(HANDLE file, const std::wstring& target) {
  constexpr auto kFileRenameInfoEx = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr BOOLEAN kReplaceWithPosixSemantics = 3;  // The low byte of the flags.
  const std::size_t name_bytes = target.size() * sizeof(wchar_t);
  std::vector<char> buffer(sizeof(FILE_RENAME_INFO) + name_bytes);
  auto* const request = reinterpret_cast<FILE_RENAME_INFO*>(buffer.data());
  request->ReplaceIfExists = kReplaceWithPosixSemantics;
  request->FileNameLength = static_cast<DWORD>(name_bytes);
  std::copy_n(reinterpret_cast<const char*>(target.data()), name_bytes, &buffer[offsetof(FILE_RENAME_INFO, FileName)]);
  return SetFileInformationByHandle(file, kFileRenameInfoEx, request, static_cast<DWORD>(buffer.size()));
}

}  // namespace

File::~File() {
  if (is_open()) CloseHandle(handle_of(handle_));
}

// The flag lets a folder be opened, so that the caller can say that it is one.
File File::open_to_read(const fs::path& path) {
  return File(open_file(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, "open"));
}

File File::open_to_write(const fs::path& path) {
  return File(open_file(path, GENERIC_WRITE, OPEN_EXISTING, 0, "write"));
}

File File::open_to_append(const fs::path& path) {
  File file(open_file(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS, 0, "open"));
  // A lock keeps readers out too, so it is on a byte that no file has.
  OVERLAPPED beyond = at_offset(std::uint64_t{1} << 62);
  LockFileEx(handle_of(file.handle_), LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, &beyond);
  return file;
}

File File::create_temporary(const fs::path& folder) {
  constexpr DWORD kFlags = FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE;
  return File(open_file(unused_name(folder), GENERIC_READ | GENERIC_WRITE, CREATE_NEW, kFlags, "create"));
}

FileStatus File::status() const { return status_of_handle(handle_of(handle_)); }

std::size_t File::read_at(std::uint64_t offset, std::span<char> to) const {
  OVERLAPPED position = at_offset(offset);
  return read_part(handle_of(handle_), to, &position);
}

std::string File::read_to_end() const {
  std::string bytes;
  std::array<char, 16384> block{};
  while (const std::size_t count = read_part(handle_of(handle_), block, nullptr)) bytes.append(block.data(), count);
  return bytes;
}

void File::write(std::string_view bytes) const {
  const bool has_end = GetFileType(handle_of(handle_)) == FILE_TYPE_DISK;
  for (DWORD count = 0; !bytes.empty(); bytes.remove_prefix(count)) {
    OVERLAPPED end = at_offset(UINT64_MAX);  // `read_at` moves the file's own position.
    if (!WriteFile(handle_of(handle_), bytes.data(), part_of(bytes.size()), &count, has_end ? &end : nullptr))
      fail_to("write");
  }
}

// Until it is complete the file is marked for deletion, which the system carries out however the process ends.
Replacement::Replacement(fs::path target) : target_(std::move(target)), name_(unused_name(target_.parent_path())) {
  std::vector<char> permissions = permissions_of(target_);
  SECURITY_ATTRIBUTES security{sizeof security, permissions.empty() ? nullptr : permissions.data(), FALSE};
  const std::wstring name = extended_path(name_);
  file_ = File(checked_handle(
      CreateFileW(name.c_str(), GENERIC_WRITE | DELETE, kShareAll, &security, CREATE_NEW, 0, nullptr), "create"));
  must_remove_name_ = !delete_when_closed(handle_of(file_.handle_), true);
}

Replacement::~Replacement() {
  if (must_remove_name_) remove_file(name_);
}

void Replacement::commit() {
  const HANDLE file = handle_of(file_.handle_);
  if (!FlushFileBuffers(file)) fail_to("write");
  if (!must_remove_name_ && !delete_when_closed(file, false)) fail_to("create");
  must_remove_name_ = true;
  const std::wstring name = extended_path(name_);
  const std::wstring target = extended_path(target_);
  if (!rename_as_posix_does(file, target)) {
    file_ = {};
    // Virus scanners and indexers hold files open for a moment.
    constexpr DWORD kLongestPauseMilliseconds = 512;
    constexpr DWORD kFlags = MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH;
    for (DWORD pause = 1; !MoveFileExW(name.c_str(), target.c_str(), kFlags); pause *= 2) {
      const bool is_in_use = GetLastError() == ERROR_SHARING_VIOLATION || GetLastError() == ERROR_ACCESS_DENIED;
      if (!is_in_use || pause > kLongestPauseMilliseconds) fail_to("replace");
      Sleep(pause);
    }
  }
  must_remove_name_ = false;
}

}  // namespace temper::os
