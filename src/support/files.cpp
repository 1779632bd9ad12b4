#include "support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "support/fail.h"
#include "support/parallel.h"

namespace temper {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kFileMode = 0666;

// Most of a large read goes into faulting in the pages that it fills, which threads can do side by side.
constexpr std::uint64_t kPieceBytes = 16 << 20;
constexpr int kMostReaders = 8;

[[noreturn]] void fail_with_errno(std::string_view action) {
  fail(Code::kFile, "cannot {} the file: {}", action, std::generic_category().message(errno));
}

/// The result of a system call that is made again if a signal interrupts it.
template <class SystemCall>
ssize_t checked_call(std::string_view action, SystemCall&& call) {
  while (true) {
    const ssize_t result = call();
    if (result >= 0) return result;
    if (errno != EINTR) fail_with_errno(action);
  }
}

int open_file(const fs::path& path, int flags, std::string_view action) {
  return static_cast<int>(checked_call(action, [&] { return ::open(path.c_str(), flags | O_CLOEXEC, kFileMode); }));
}

std::string read_to_end(int file) {
  std::string bytes;
  std::array<char, 16384> block{};
  while (const ssize_t count = checked_call("read", [&] { return ::read(file, block.data(), block.size()); }))
    bytes.append(block.data(), count);
  return bytes;
}

void read_at(int file, std::uint64_t offset, std::span<char> to) {
  while (!to.empty()) {
    const ssize_t got =
        checked_call("read", [&] { return ::pread(file, to.data(), to.size(), static_cast<off_t>(offset)); });
    if (got == 0) fail(Code::kFile, "the file shrank while it was being read");
    to = to.subspan(got);
    offset += got;
  }
}

void write_all(int file, const ByteStream& content) {
  content([&](std::string_view piece) {
    while (!piece.empty())
      piece.remove_prefix(checked_call("write", [&] { return ::write(file, piece.data(), piece.size()); }));
  });
}

/// A file in the making. Where the file system allows, it has no name until it is complete, so that even a killed
/// process leaves nothing behind.
class TemporaryFile {
 public:
  explicit TemporaryFile(const fs::path& folder) {
    static std::atomic<int> count = 0;
    std::error_code ignored;
    do {
      name_ = folder / text(".temper-{}-{}.tmp", ::getpid(), count++);
    } while (fs::exists(name_, ignored));
    if (fs::exists("/proc/self/fd", ignored))
      file_.reset(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kFileMode));
    if (file_.get() >= 0) return;
    file_.reset(open_file(name_, O_CREAT | O_EXCL | O_WRONLY, "create"));
    is_named_ = true;
  }
  ~TemporaryFile() {
    if (is_named_) ::unlink(name_.c_str());
  }

  int descriptor() const { return file_.get(); }

  void rename_to(const fs::path& path) {
    checked_call("write", [&] { return ::fsync(file_.get()); });
    if (!is_named_) {
      const std::string self = text("/proc/self/fd/{}", file_.get());
      checked_call("create",
                   [&] { return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW); });
      is_named_ = true;
    }
    checked_call("replace", [&] { return ::rename(name_.c_str(), path.c_str()); });
    is_named_ = false;
  }

 private:
  Descriptor file_;
  fs::path name_;
  bool is_named_ = false;
};

}  // namespace

void Descriptor::reset(int number) {
  if (number_ >= 0) ::close(number_);
  number_ = number;
}

ByteSource::ByteSource(const fs::path& path) : file_(open_file(path, O_RDONLY, "open")) {
  struct stat status = {};
  checked_call("read", [&] { return ::fstat(file_.get(), &status); });
  size_ = status.st_size;
  if (S_ISREG(status.st_mode)) return;
  if (S_ISDIR(status.st_mode)) fail(Code::kFile, "this is a folder, not a file");
  if (!S_ISFIFO(status.st_mode)) fail(Code::kFile, "this is a device, not a file");
  piped_ = read_to_end(file_.get());
  memory_ = piped_;
  size_ = piped_.size();
  file_.reset(-1);
}

ByteSource::ByteSource(std::span<const std::byte> bytes)
    : memory_(reinterpret_cast<const char*>(bytes.data()), bytes.size()), size_(bytes.size()) {}

void ByteSource::read(std::uint64_t offset, void* to, std::uint64_t count) const {
  TEMPER_CHECK(offset <= size_ && count <= size_ - offset);
  const auto read_piece = [&](std::uint64_t first, std::uint64_t size) {
    char* const bytes = static_cast<char*>(to) + first;
    if (is_regular_file()) {
      read_at(file_.get(), offset + first, {bytes, size});
    } else {
      memory_.copy(bytes, size, offset + first);
    }
  };
  if (count <= kPieceBytes) return read_piece(0, count);
  run_jobs(static_cast<int>((count - 1) / kPieceBytes + 1), std::min(available_cores(), kMostReaders), [&](int piece) {
    const std::uint64_t first = piece * kPieceBytes;
    read_piece(first, std::min(kPieceBytes, count - first));
  });
}

std::string ByteSource::read(std::uint64_t offset, std::uint64_t count) const {
  std::string bytes(count, '\0');
  read(offset, bytes.data(), count);
  return bytes;
}

std::string read_file(const fs::path& path) {
  const ByteSource source(path);
  return source.read(0, source.size());
}

void replace_file(const fs::path& path, Pieces content) {
  replace_file(path, [&](const TakeBytes& take) {
    for (const std::string_view piece : content) take(piece);
  });
}

void replace_file(const fs::path& path, const ByteStream& content) {
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) {  // A pipe or /dev/null must stay what it is.
    write_all(Descriptor(open_file(path, O_WRONLY, "write")).get(), content);
    return;
  }
  const fs::path target = fs::exists(old) ? fs::canonical(path) : path;  // A symbolic link must stay one too.
  TemporaryFile file(target.has_parent_path() ? target.parent_path() : ".");
  if (fs::exists(old)) ::fchmod(file.descriptor(), static_cast<mode_t>(old.permissions()));
  write_all(file.descriptor(), content);
  file.rename_to(target);
}

}  // namespace temper
