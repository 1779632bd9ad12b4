#include "support/os/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>

#include "support/fail.h"
#include "support/os/posix/status.h"

namespace temper::os {

namespace fs = std::filesystem;

namespace {

constexpr mode_t kFileMode = 0666;

/// The result of a system call that is made again if a signal interrupts it.
template <class SystemCall>
ssize_t checked_call(std::string_view action, SystemCall&& call) {
  while (true) {
    const ssize_t result = call();
    if (result >= 0) return result;
    if (errno != EINTR) fail(Code::kFile, "cannot {} the file: {}", action, std::generic_category().message(errno));
  }
}

File::Handle open_file(const fs::path& path, int flags, std::string_view action) {
  return checked_call(action, [&] { return ::open(path.c_str(), flags | O_CLOEXEC, kFileMode); });
}

int descriptor(File::Handle handle) { return static_cast<int>(handle); }

}  // namespace

File::~File() {
  if (is_open()) ::close(descriptor(handle_));
}

File File::open_to_read(const fs::path& path) { return File(open_file(path, O_RDONLY, "open")); }

File File::open_to_write(const fs::path& path) { return File(open_file(path, O_WRONLY, "write")); }

File File::open_to_append(const fs::path& path) {
  File file(open_file(path, O_WRONLY | O_CREAT | O_APPEND, "open"));
  ::flock(descriptor(file.handle_), LOCK_EX);  // Some network file systems have no locks, and still append.
  return file;
}

File File::create_temporary(const fs::path& folder) {
  std::string name = folder / "temper-XXXXXX";
  File file(checked_call("create", [&] { return ::mkostemp(name.data(), O_CLOEXEC); }));
  ::unlink(name.c_str());
  return file;
}

FileStatus File::status() const {
  struct stat status = {};
  checked_call("read", [&] { return ::fstat(descriptor(handle_), &status); });
  return status_from(status);
}

std::size_t File::read_at(std::uint64_t offset, std::span<char> to) const {
  return checked_call("read",
                      [&] { return ::pread(descriptor(handle_), to.data(), to.size(), static_cast<off_t>(offset)); });
}

std::string File::read_to_end() const {
  std::string bytes;
  std::array<char, 16384> block{};
  while (const ssize_t count =
             checked_call("read", [&] { return ::read(descriptor(handle_), block.data(), block.size()); }))
    bytes.append(block.data(), count);
  return bytes;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty())
    bytes.remove_prefix(
        checked_call("write", [&] { return ::write(descriptor(handle_), bytes.data(), bytes.size()); }));
}

// With O_TMPFILE the file has no name until it is complete.
Replacement::Replacement(fs::path target) : target_(std::move(target)) {
  static std::atomic<int> count = 0;
  const fs::path folder = target_.has_parent_path() ? target_.parent_path() : ".";
  do {
    name_ = folder / text(".temper-{}-{}.tmp", ::getpid(), count++);
  } while (os::exists(name_));
  if (os::exists("/proc/self/fd")) file_ = File(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kFileMode));
  if (!file_.is_open()) {
    file_ = File(open_file(name_, O_CREAT | O_EXCL | O_WRONLY, "create"));
    must_remove_name_ = true;
  }
  if (struct stat old = {}; ::stat(target_.c_str(), &old) == 0)
    ::fchmod(descriptor(file_.handle_), old.st_mode & ALLPERMS);
}

Replacement::~Replacement() {
  if (must_remove_name_) ::unlink(name_.c_str());
}

void Replacement::commit() {
  checked_call("write", [&] { return ::fsync(descriptor(file_.handle_)); });
  if (!must_remove_name_) {
    const std::string self = text("/proc/self/fd/{}", file_.handle_);
    checked_call("create",
                 [&] { return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW); });
    must_remove_name_ = true;
  }
  checked_call("replace", [&] { return ::rename(name_.c_str(), target_.c_str()); });
  must_remove_name_ = false;
}

}  // namespace temper::os
