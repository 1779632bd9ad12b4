#include "support/files.h"

#include <algorithm>
#include <system_error>

#include "support/fail.h"
#include "support/parallel.h"

namespace temper {
namespace {

namespace fs = std::filesystem;

// Most of a large read goes into faulting in the pages that it fills, which threads can do side by side.
constexpr std::uint64_t kPieceBytes = 2 << 20;
constexpr int kMostReaders = 8;

void write_all(const os::File& file, const ByteStream& content) {
  content([&](std::string_view piece) { file.write(piece); });
}

}  // namespace

void read_exactly(const os::File& file, std::uint64_t offset, std::span<char> to) {
  while (!to.empty()) {
    const std::size_t got = file.read_at(offset, to);
    if (got == 0) fail(Code::kFile, "the file shrank while it was being read");
    to = to.subspan(got);
    offset += got;
  }
}

ByteSource::ByteSource(const fs::path& path) : file_(os::File::open_to_read(path)) {
  const os::FileStatus status = file_.status();
  size_ = status.size_bytes;
  if (status.kind == os::FileKind::kRegular) return;
  if (status.kind == os::FileKind::kFolder) fail(Code::kFile, "this is a folder, not a file");
  if (status.kind != os::FileKind::kPipe) fail(Code::kFile, "this is a device, not a file");
  piped_ = file_.read_to_end();
  memory_ = piped_;
  size_ = piped_.size();
  file_ = {};
}

ByteSource::ByteSource(std::span<const std::byte> bytes)
    : memory_(reinterpret_cast<const char*>(bytes.data()), bytes.size()), size_(bytes.size()) {}

void ByteSource::read(std::uint64_t offset, void* to, std::uint64_t count) const {
  TEMPER_CHECK(offset <= size_ && count <= size_ - offset);
  const auto read_piece = [&](std::uint64_t first, std::uint64_t size) {
    char* const bytes = static_cast<char*>(to) + first;
    if (is_regular_file()) {
      read_exactly(file_, offset + first, {bytes, size});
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
  const os::FileKind old = os::status_of(path).kind;
  if (old != os::FileKind::kAbsent && old != os::FileKind::kRegular)  // A pipe or /dev/null must stay what it is.
    return write_all(os::File::open_to_write(path), content);
  std::error_code error;
  const fs::path target = old == os::FileKind::kAbsent ? path : os::real_path(path, error);  // So must a symbolic link.
  if (error) fail(Code::kFile, "cannot replace the file: {}", error.message());
  os::Replacement replacement(target);
  write_all(replacement.file(), content);
  replacement.commit();
}

}  // namespace temper
