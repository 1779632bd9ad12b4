// Reading files without mapping them, and replacing them all at once. Failures throw `kFile`, without the path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "support/byte_stream.h"
#include "support/os/file.h"

namespace temper {

/// Bytes that lie one after another in a file, but not in memory.
using Pieces = std::span<const std::string_view>;

/// Fills `to` from a range that the file is known to have.
void read_exactly(const os::File& file, std::uint64_t offset, std::span<char> to);

/// Bytes that can be read at any offset: a file, or memory that outlives this object.
class ByteSource {
 public:
  /// What is not a regular file, such as a pipe, is read to its end at once.
  explicit ByteSource(const std::filesystem::path& path);
  explicit ByteSource(std::span<const std::byte> bytes);

  std::uint64_t size() const { return size_; }
  bool is_regular_file() const { return file_.is_open(); }
  /// The range must be within `size()`. A large one is read on several threads.
  void read(std::uint64_t offset, void* to, std::uint64_t count) const;
  std::string read(std::uint64_t offset, std::uint64_t count) const;

 private:
  os::File file_;
  std::string piped_;
  std::string_view memory_;
  std::uint64_t size_ = 0;
};

std::string read_file(const std::filesystem::path& path);

/// Writes a temporary file and renames it, so whatever happens `path` holds either its old bytes or all the new ones.
void replace_file(const std::filesystem::path& path, const ByteStream& content);
void replace_file(const std::filesystem::path& path, Pieces content);

}  // namespace temper
