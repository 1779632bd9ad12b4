#include "support/os/paths.h"

#include <algorithm>

#include "support/os/posix/status.h"

namespace temper::os {

namespace fs = std::filesystem;

FileStatus status_from(const struct stat& status) {
  const auto modified = std::chrono::seconds(status.st_mtim.tv_sec) + std::chrono::nanoseconds(status.st_mtim.tv_nsec);
  if (S_ISREG(status.st_mode)) return {FileKind::kRegular, static_cast<std::uint64_t>(status.st_size), modified};
  if (S_ISDIR(status.st_mode)) return {FileKind::kFolder, 0, modified};
  return {S_ISFIFO(status.st_mode) ? FileKind::kPipe : FileKind::kDevice, 0, modified};
}

FileStatus status_of(const fs::path& path) {
  struct stat status = {};
  return ::stat(path.c_str(), &status) == 0 ? status_from(status) : FileStatus{};
}

bool is_same_file(const fs::path& first, const fs::path& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored);
}

fs::path real_path(const fs::path& path, std::error_code& error) { return fs::canonical(path, error); }

std::vector<fs::path> list_folder(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> paths;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    paths.push_back(entry->path());
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::error_code create_folders(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return error;
}

std::error_code remove_file(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  return error;
}

std::error_code touch(const fs::path& path) {
  std::error_code error;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return error;
}

}  // namespace temper::os
