// Open files. Failures throw `kFile`, without the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "support/os/paths.h"

namespace temper::os {

/// Child processes do not inherit it, and others may rename or delete the file while it is open.
class File {
 public:
  /// A file descriptor, or a `HANDLE`.
  using Handle = std::intptr_t;

  File() = default;
  File(File&& other) noexcept : handle_(std::exchange(other.handle_, kClosed)) {}
  File& operator=(File&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~File();

  static File open_to_read(const std::filesystem::path& path);
  /// For what exists and cannot be replaced, such as a pipe.
  static File open_to_write(const std::filesystem::path& path);
  /// Creates the file if need be, and waits until no other process has it open in this way.
  static File open_to_append(const std::filesystem::path& path);
  /// To read and write. It is gone once it is closed, even if the process is killed.
  static File create_temporary(const std::filesystem::path& folder);

  bool is_open() const { return handle_ != kClosed; }
  FileStatus status() const;

  /// Reads at most so much, and returns how much that was: 0 at the end of the file. Thread-safe.
  std::size_t read_at(std::uint64_t offset, std::span<char> to) const;
  /// For pipes.
  std::string read_to_end() const;
  /// Writes all of it, at the end of what was written before.
  void write(std::string_view bytes) const;

 private:
  friend class Replacement;
  static constexpr Handle kClosed = -1;
  explicit File(Handle handle) : handle_(handle) {}

  Handle handle_ = kClosed;
};

/// A file in the making, which takes the place and the permissions of `target` all at once. Until then the target stays
/// as it was, and where the file system allows, even a killed process leaves nothing behind.
class Replacement {
 public:
  explicit Replacement(std::filesystem::path target);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  const File& file() const { return file_; }
  /// Returns once the content is on the disk.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path name_;
  File file_;
  bool must_remove_name_ = false;
};

}  // namespace temper::os
