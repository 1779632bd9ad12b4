#include "import/files.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <system_error>

#include "support/fail.h"
#include "support/interruption.h"

namespace temper {
namespace {

// A build can be stopped between two parts of a file.
constexpr std::int64_t kPartBytes = 16 << 20;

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
  std::filesystem::path real = os::real_path(path, error);
  if (error) return;
  const std::lock_guard lock(noted_files().mutex);
  noted_files().paths.insert(std::move(real));
}

bool is_noted_model_file(const std::filesystem::path& path) {
  NotedFiles& noted = noted_files();
  const std::lock_guard lock(noted.mutex);
  std::erase_if(noted.paths, [&](const auto& each) { return !os::exists(each); });
  return std::any_of(noted.paths.begin(), noted.paths.end(),
                     [&](const auto& each) { return os::is_same_file(each, path); });
}

InputFile::InputFile(const std::filesystem::path& path) {
  const os::FileKind kind = os::status_of(path).kind;  // Merely opening a device may do something.
  if (kind == os::FileKind::kFolder || kind == os::FileKind::kDevice) {
    fail(Code::kFile, "this is a {}, not a file", kind == os::FileKind::kFolder ? "folder" : "device");
  }
  file_ = os::File::open_to_read(path);
  const os::FileStatus status = file_.status();
  is_pipe_ = status.kind == os::FileKind::kPipe;
  size_bytes_ = static_cast<std::int64_t>(status.size_bytes);
  note_model_file(path);
}

void InputFile::read(std::int64_t offset, std::int64_t size_bytes, void* destination) const {
  for (std::int64_t done = 0; done < size_bytes;) {
    poll_interruption();
    const std::span<char> part(static_cast<char*>(destination) + done, std::min(size_bytes - done, kPartBytes));
    const auto count = static_cast<std::int64_t>(file_.read_at(offset + done, part));
    if (count == 0)
      fail(Code::kFile, "the file ends after {} bytes, but {} are needed", offset + done, offset + size_bytes);
    done += count;
  }
}

std::string InputFile::read_all() const {
  if (is_pipe_) return file_.read_to_end();
  std::string bytes;
  bytes.reserve(size_bytes_);
  for (std::int64_t done = 0; done < size_bytes_; done = std::ssize(bytes)) {
    bytes.resize(std::min(size_bytes_, done + kPartBytes));
    read(done, std::ssize(bytes) - done, &bytes[done]);
  }
  return bytes;
}

}  // namespace temper
