#include "cli/files/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>

#include "support/fail.h"

namespace temper::cli {
namespace {

// The offsets below are those of sections 4.3.7, 4.3.12, 4.3.14 and 4.3.16 of the zip specification.
constexpr std::string_view kMemberSignature = "PK\3\4";
constexpr std::string_view kEntrySignature = "PK\1\2";
constexpr std::string_view kEndSignature = "PK\5\6";
constexpr std::string_view kWideEndSignature = "PK\6\6";
constexpr std::uint64_t kSeeWideField = 0xffffffff;
constexpr int kStored = 0;
constexpr int kDeflated = 8;

[[noreturn]] void fail_damaged() { fail(Code::kInvalidArgument, "the .npz archive is damaged or cut short"); }

std::string_view slice(std::string_view bytes, std::uint64_t offset, std::uint64_t size = 0) {
  if (offset > bytes.size() || size > bytes.size() - offset) fail_damaged();
  return bytes.substr(offset, size);
}

std::string_view tail(std::string_view bytes, std::uint64_t offset) {
  return slice(bytes, offset, bytes.size() - std::min<std::uint64_t>(offset, bytes.size()));
}

std::uint64_t number(std::string_view bytes, std::uint64_t offset, size_t width) {
  std::uint64_t value = 0;
  slice(bytes, offset, width).copy(reinterpret_cast<char*>(&value), width);
  return value;
}

struct Entry {
  std::string_view name;
  std::uint64_t method = 0;
  std::uint64_t crc = 0;
  std::uint64_t size_bytes = 0;
  std::uint64_t packed_bytes = 0;
  std::uint64_t offset = 0;
};

/// Takes the next entry off the central directory.
Entry take_entry(std::string_view& directory) {
  constexpr std::uint64_t kFixedBytes = 46;
  Entry entry{slice(directory, kFixedBytes, number(directory, 28, 2)),
              number(directory, 10, 2),
              number(directory, 16, 4),
              number(directory, 24, 4),
              number(directory, 20, 4),
              number(directory, 42, 4)};
  std::string_view extras = slice(directory, kFixedBytes + entry.name.size(), number(directory, 30, 2));
  directory = tail(directory, kFixedBytes + entry.name.size() + extras.size() + number(directory, 32, 2));
  for (; !extras.empty(); extras = tail(extras, 4 + number(extras, 2, 2))) {
    if (number(extras, 0, 2) != 1) continue;
    std::uint64_t next = 4;
    for (std::uint64_t* field : {&entry.size_bytes, &entry.packed_bytes, &entry.offset})
      if (*field == kSeeWideField) *field = number(extras, std::exchange(next, next + 8), 8);
  }
  return entry;
}

/// The result grows as data arrives, so a false size in the archive reserves nothing.
std::string inflate_all(std::string_view packed, std::uint64_t size_bytes) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
  std::string content;
  std::array<char, 65536> block{};
  for (int status = Z_OK; status != Z_STREAM_END;) {
    const std::string_view rest = packed.substr(stream.total_in, std::numeric_limits<uInt>::max());
    stream.next_in = reinterpret_cast<const Bytef*>(rest.data());
    stream.avail_in = static_cast<uInt>(rest.size());
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if ((status != Z_OK && status != Z_STREAM_END) || stream.total_out > size_bytes) fail_damaged();
    content.append(block.data(), block.size() - stream.avail_out);
  }
  return content;
}

std::string extract(std::string_view archive, const Entry& entry) {
  const std::string_view member = tail(archive, entry.offset);
  const std::string_view packed = slice(member, 30 + number(member, 26, 2) + number(member, 28, 2), entry.packed_bytes);
  if (entry.method != kStored && entry.method != kDeflated)
    fail(Code::kUnsupported, "{} is compressed with method {}; only deflate is supported", quote(entry.name),
         entry.method);
  std::string content = entry.method == kStored ? std::string(packed) : inflate_all(packed, entry.size_bytes);
  if (crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()) != entry.crc) fail_damaged();
  return content;
}

}  // namespace

bool is_zip(std::string_view bytes) { return bytes.starts_with(kMemberSignature) || bytes.starts_with(kEndSignature); }

std::vector<ZipMember> unzip(std::string_view archive) {
  std::uint64_t start = number(tail(archive, archive.rfind(kEndSignature)), 16, 4);
  if (start == kSeeWideField) start = number(tail(archive, archive.rfind(kWideEndSignature)), 48, 8);
  std::vector<ZipMember> members;
  std::string_view directory = tail(archive, start);
  while (directory.starts_with(kEntrySignature)) {
    const Entry entry = take_entry(directory);
    members.push_back({std::string(entry.name), extract(archive, entry)});
  }
  if (!directory.starts_with(kEndSignature) && !directory.starts_with(kWideEndSignature)) fail_damaged();
  return members;
}

}  // namespace temper::cli
