#include "import/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <mutex>
#include <set>
#include <system_error>

#include "support/fail.h"
#include "support/interruption.h"

namespace temper {
namespace {

// A build can be stopped between two parts of a file.
constexpr std::int64_t kPartBytes = 16 << 20;

[[noreturn]] void fail_with_errno(std::string_view action) {
  fail(Code::kFile, "cannot {} the file: {}", action, std::generic_category().message(errno));
}

/// By path, since a deleted file's inode is soon another's.
struct NotedFiles {
  std::mutex mutex;
  std::set<std::filesystem::path> paths;
};

NotedFiles& noted_files() {
  static auto* const files = new NotedFiles();  // Never destroyed, so usable at exit.
  return *files;
}

}  // namespace

void note_model_file(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::path real = canonical(path, error);
  if (error) return;
  const std::lock_guard lock(noted_files().mutex);
  noted_files().paths.insert(std::move(real));
}

bool is_noted_model_file(const std::filesystem::path& path) {
  NotedFiles& noted = noted_files();
  const std::lock_guard lock(noted.mutex);
  std::error_code ignored;
  std::erase_if(noted.paths, [&](const auto& each) { return !exists(each, ignored); });
  return std::any_of(noted.paths.begin(), noted.paths.end(),
                     [&](const auto& each) { return equivalent(each, path, ignored); });
}

InputFile::InputFile(const std::filesystem::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) fail_with_errno("open");
  is_pipe_ = S_ISFIFO(status.st_mode);
  if (!is_pipe_ && !S_ISREG(status.st_mode)) {
    fail(Code::kFile, "this is a {}, not a file", S_ISDIR(status.st_mode) ? "folder" : "device");
  }
  size_bytes_ = is_pipe_ ? 0 : status.st_size;
  descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail_with_errno("open");
  note_model_file(path);
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(std::int64_t offset, std::int64_t size_bytes, void* destination) const {
  for (std::int64_t done = 0; done < size_bytes;) {
    poll_interruption();
    const std::int64_t part_bytes = std::min(size_bytes - done, kPartBytes);
    const ssize_t count = ::pread(descriptor_, static_cast<char*>(destination) + done, part_bytes, offset + done);
    if (count < 0 && errno != EINTR) fail_with_errno("read");
    if (count == 0)
      fail(Code::kFile, "the file ends after {} bytes, but {} are needed", offset + done, offset + size_bytes);
    if (count > 0) done += count;
  }
}

std::string InputFile::read_all() const {
  std::string bytes;
  bytes.reserve(size_bytes_);
  for (std::int64_t done = 0; done < size_bytes_; done = std::ssize(bytes)) {
    bytes.resize(std::min(size_bytes_, done + kPartBytes));
    read(done, std::ssize(bytes) - done, &bytes[done]);
  }
  std::array<char, 16384> block{};
  while (is_pipe_) {
    const ssize_t count = ::read(descriptor_, block.data(), block.size());
    if (count < 0 && errno != EINTR) fail_with_errno("read");
    if (count == 0) break;
    if (count > 0) bytes.append(block.data(), count);
  }
  return bytes;
}

}  // namespace temper
