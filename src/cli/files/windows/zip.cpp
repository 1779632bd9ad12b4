// No library for zip archives is packaged for MinGW, so this reads the directory itself, and has zlib inflate.
#include "cli/files/zip.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>

#include "support/fail.h"

namespace temper::cli {
namespace {

void require_intact(bool is_intact) {
  if (!is_intact) fail(Code::kInvalidArgument, "the .npz archive is damaged or cut short");
}

/// A place in the archive, from which little-endian fields are read in turn.
class ZipCursor {
 public:
  explicit ZipCursor(std::string_view bytes, std::uint64_t offset = 0) : rest_(bytes) { take(offset); }

  bool is_at_end() const { return rest_.empty(); }
  bool is_at(std::string_view signature) const { return rest_.starts_with(signature); }
  void expect(std::string_view signature) { require_intact(take(signature.size()) == signature); }

  std::string_view take(std::uint64_t size_bytes) {
    require_intact(size_bytes <= rest_.size());
    const std::string_view taken = rest_.substr(0, size_bytes);
    rest_.remove_prefix(size_bytes);
    return taken;
  }

  std::uint64_t number(std::size_t size_bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(size_bytes).data(), size_bytes);
    return value;
  }

 private:
  std::string_view rest_;
};

/// What the central directory says of a member.
struct ZipEntry {
  std::string_view name;
  bool is_deflated = false;
  std::uint64_t crc = 0;
  std::uint64_t stored_bytes = 0;
  std::uint64_t content_bytes = 0;
  std::uint64_t header_offset = 0;
};

std::string_view central_directory(std::string_view archive) {
  constexpr std::size_t kEndBytes = 22;
  constexpr std::size_t kLocatorBytes = 20;
  require_intact(archive.size() >= kEndBytes);
  const std::size_t end = archive.rfind("PK\5\6", archive.size() - kEndBytes);
  require_intact(end != std::string_view::npos);
  ZipCursor fields(archive, end + 12);
  std::size_t field_bytes = 4;
  if (end >= kLocatorBytes && ZipCursor(archive, end - kLocatorBytes).is_at("PK\6\7")) {
    fields = ZipCursor(archive, ZipCursor(archive, end - kLocatorBytes + 8).number(8));
    fields.expect("PK\6\6");
    fields.take(36);
    field_bytes = 8;
  }
  const std::uint64_t size_bytes = fields.number(field_bytes);
  return ZipCursor(archive, fields.number(field_bytes)).take(size_bytes);
}

ZipEntry read_entry(ZipCursor& directory) {
  constexpr int kStored = 0;
  constexpr int kZip64Field = 1;
  directory.expect("PK\1\2");
  directory.take(4);  // Versions.
  const bool is_encrypted = (directory.number(2) & 1) != 0;
  const std::uint64_t method = directory.number(2);
  if (is_encrypted || (method != kStored && method != Z_DEFLATED))
    fail(Code::kUnsupported, "the .npz archive is encrypted, or compressed otherwise than with deflate");
  directory.take(4);  // The time.
  ZipEntry entry{.is_deflated = method == Z_DEFLATED,
                 .crc = directory.number(4),
                 .stored_bytes = directory.number(4),
                 .content_bytes = directory.number(4)};
  const std::uint64_t name_bytes = directory.number(2);
  const std::uint64_t extra_bytes = directory.number(2);
  const std::uint64_t comment_bytes = directory.number(2);
  directory.take(8);  // The disk and the attributes.
  entry.header_offset = directory.number(4);
  entry.name = directory.take(name_bytes);
  for (ZipCursor extra(directory.take(extra_bytes)); !extra.is_at_end();) {
    const std::uint64_t kind = extra.number(2);
    ZipCursor field(extra.take(extra.number(2)));
    for (std::uint64_t* value : {&entry.content_bytes, &entry.stored_bytes, &entry.header_offset})
      if (kind == kZip64Field && *value == UINT32_MAX) *value = field.number(8);
  }
  directory.take(comment_bytes);
  return entry;
}

/// The content grows as data arrives, so a false size in the archive reserves nothing.
std::string inflated(std::string_view stored, std::uint64_t most_bytes) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&stream, inflateEnd);
  std::string content;
  std::array<char, 65536> block{};
  for (int status = Z_OK; status != Z_STREAM_END;) {
    const auto offered = static_cast<uInt>(std::min(stored.size(), block.size()));
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(stored.data()));
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    stored.remove_prefix(offered - stream.avail_in);
    content.append(block.data(), block.size() - stream.avail_out);
    require_intact((status == Z_OK || status == Z_STREAM_END) && content.size() <= most_bytes);
  }
  return content;
}

ZipMember read_member(std::string_view archive, const ZipEntry& entry) {
  ZipCursor header(archive, entry.header_offset);
  header.expect("PK\3\4");
  header.take(22);  // What the directory has too.
  const std::uint64_t name_bytes = header.number(2);
  header.take(name_bytes + header.number(2));
  const std::string_view stored = header.take(entry.stored_bytes);
  std::string content = entry.is_deflated ? inflated(stored, entry.content_bytes) : std::string(stored);
  require_intact(content.size() == entry.content_bytes &&
                 crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()) == entry.crc);
  return {std::string(entry.name), std::move(content)};
}

}  // namespace

std::vector<ZipMember> unzip(std::string_view archive) {
  std::vector<ZipMember> members;
  for (ZipCursor directory(central_directory(archive)); !directory.is_at_end();)
    members.push_back(read_member(archive, read_entry(directory)));
  return members;
}

}  // namespace temper::cli
