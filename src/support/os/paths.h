// Asking about and changing the names in a file system. Symbolic links are followed.
//
// These take the place of the operations of `std::filesystem`, which on Windows neither follow links nor reach beyond
// 260 characters.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <system_error>
#include <vector>

namespace temper::os {

/// What cannot be reached counts as absent.
enum class FileKind : std::uint8_t { kAbsent, kRegular, kFolder, kPipe, kDevice };

struct FileStatus {
  FileKind kind = FileKind::kAbsent;
  std::uint64_t size_bytes = 0;         ///< Of a regular file.
  std::chrono::nanoseconds modified{};  ///< Since 1970.
};

FileStatus status_of(const std::filesystem::path& path);
inline bool exists(const std::filesystem::path& path) { return status_of(path).kind != FileKind::kAbsent; }
inline bool is_folder(const std::filesystem::path& path) { return status_of(path).kind == FileKind::kFolder; }
inline bool is_regular_file(const std::filesystem::path& path) { return status_of(path).kind == FileKind::kRegular; }

/// Whether both exist, and are names of one file.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);

/// Absolute and without links. Empty on failure.
std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error);

/// The paths of what is in a folder, sorted.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder, std::error_code& error);

// These return their failure, which a cache can ignore.
std::error_code create_folders(const std::filesystem::path& folder);
std::error_code remove_file(const std::filesystem::path& path);
/// Sets the time of modification to now.
std::error_code touch(const std::filesystem::path& path);

}  // namespace temper::os
