// Reading the files of a model. Errors leave it to the caller to say which file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "support/os/file.h"

namespace temper {

class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  /// Zero for a pipe.
  std::int64_t size_bytes() const { return size_bytes_; }
  void read(std::int64_t offset, std::int64_t size_bytes, void* destination) const;
  /// Works on pipes too.
  std::string read_all() const;

 private:
  os::File file_;
  std::int64_t size_bytes_ = 0;
  bool is_pipe_ = false;
};

/// Every `InputFile` is noted for the rest of the process, so that nothing is written over it. This notes one early.
void note_model_file(const std::filesystem::path& path);
/// Whether the file is one of those, under any of its names.
bool is_noted_model_file(const std::filesystem::path& path);

}  // namespace temper
