#include "engine/container.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <utility>

#include "support/fail.h"
#include "support/hash.h"
#include "support/parallel.h"

namespace temper {
namespace {

// As in PNG, the first byte is not ASCII and the last is a newline, so a text-mode transfer is detected.
constexpr std::string_view kMagic = "\x89TEMPER\n";
constexpr std::uint32_t kRequiredFlag = 1;
constexpr std::uint32_t kMostSections = 65536;

struct Header {
  std::array<char, 8> magic;
  std::uint32_t format_version;
  std::uint32_t section_count;
  std::uint64_t file_size;
  std::uint64_t checksum;  // Of the fields above and of the table.
};

struct TableEntry {
  std::array<char, 32> name;
  std::uint32_t version;
  std::uint32_t flags;
  std::uint64_t offset;
  std::uint64_t size_bytes;
  std::uint64_t checksum;
};

static_assert(sizeof(Header) == 32 && sizeof(TableEntry) == 64);

template <class T>
std::string_view bytes_of(const T* items, size_t count) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

std::uint64_t head_checksum(const Header& header, const std::vector<TableEntry>& table) {
  const std::array pieces = {bytes_of(&header, 1).substr(0, offsetof(Header, checksum)),
                             bytes_of(table.data(), table.size())};
  return hash_pieces(pieces);
}

Header read_header(const ByteSource& source) {
  if (source.size() == 0) fail(Code::kDamagedEngine, "this is not an engine: it is empty");
  if (!starts_like_engine(source))
    fail(Code::kDamagedEngine,
         "this is not a Temper engine\nnote: a model must be built first; so must the model behind a TensorRT plan");
  if (source.size() < sizeof(Header)) fail(Code::kDamagedEngine, "the engine is cut short within its header");
  Header header{};
  source.read(0, &header, sizeof(header));
  if (header.format_version > kFormatVersion)
    fail(Code::kUnsupported,
         "the engine has format version {}, but this release reads up to version {}\nnote: upgrade Temper",
         header.format_version, kFormatVersion);
  if (source.size() != header.file_size)
    fail(Code::kDamagedEngine, "the engine is {}: it has {} bytes, but its header says {}",
         source.size() < header.file_size ? "cut short" : "damaged", source.size(), header.file_size);
  if (header.section_count > kMostSections ||
      header.section_count * sizeof(TableEntry) > source.size() - sizeof(Header))
    fail(Code::kDamagedEngine, "the engine is damaged: it cannot hold {} sections", header.section_count);
  return header;
}

/// Reads on several threads, and hands over the pieces in order, one at a time and mostly while they are in the cache.
void read_in_pieces(const ByteSource& source, std::uint64_t offset, std::span<char> to, const TakeBytes& take) {
  constexpr size_t kPieceBytes = 4 << 20;
  constexpr int kMostReaders = 8;
  const auto piece_at = [&](size_t index) {
    return to.subspan(index * kPieceBytes, std::min(kPieceBytes, to.size() - index * kPieceBytes));
  };
  std::vector<bool> is_read((to.size() + kPieceBytes - 1) / kPieceBytes);
  std::mutex mutex;
  size_t next = 0;
  bool is_taking = false;
  const int threads = is_read.size() > 1 ? std::min(available_cores(), kMostReaders) : 1;
  run_jobs(static_cast<int>(is_read.size()), threads, [&](int index) {
    source.read(offset + index * kPieceBytes, piece_at(index).data(), piece_at(index).size());
    std::unique_lock lock(mutex);
    is_read[index] = true;
    if (std::exchange(is_taking, true)) return;
    for (; next < is_read.size() && is_read[next]; ++next) {
      const std::span<char> piece = piece_at(next);
      lock.unlock();
      take({piece.data(), piece.size()});
      lock.lock();
    }
    is_taking = false;
  });
}

}  // namespace

std::string_view padding_after(std::uint64_t size_bytes) {
  static constexpr std::array<char, kFileAlignment> kZeros{};
  return {kZeros.data(), -size_bytes % kFileAlignment};
}

void ContainerWriter::add(const SectionKind& kind, std::string content) {
  add_stream(kind, [bytes = std::move(content)](const TakeBytes& take) { take(bytes); });
}

void ContainerWriter::add_stream(const SectionKind& kind, ByteStream content) {
  sections_.push_back({kind, std::move(content)});
}

ByteStream ContainerWriter::finish() {
  std::vector<TableEntry> table;
  size_bytes_ = sizeof(Header) + sections_.size() * sizeof(TableEntry);
  for (Pending& section : sections_) {
    section.padding_before = padding_after(size_bytes_);
    TableEntry entry{.version = section.kind.version,
                     .flags = section.kind.required ? kRequiredFlag : 0,
                     .offset = size_bytes_ + section.padding_before.size()};
    section.kind.name.copy(entry.name.data(), entry.name.size());
    entry.checksum = hash_stream([&](const TakeBytes& take) {
      section.content([&](std::string_view piece) {
        entry.size_bytes += piece.size();
        take(piece);
      });
    });
    size_bytes_ = entry.offset + entry.size_bytes;
    table.push_back(entry);
  }
  Header header{.format_version = kFormatVersion,
                .section_count = static_cast<std::uint32_t>(table.size()),
                .file_size = size_bytes_};
  kMagic.copy(header.magic.data(), header.magic.size());
  header.checksum = head_checksum(header, table);
  head_.assign(bytes_of(&header, 1)).append(bytes_of(table.data(), table.size()));
  return [this](const TakeBytes& take) {
    take(head_);
    for (const Pending& section : sections_) {
      take(section.padding_before);
      section.content(take);
    }
  };
}

bool starts_like_engine(const ByteSource& source) {
  return source.size() > 1 && kMagic.starts_with(source.read(0, std::min<std::uint64_t>(source.size(), kMagic.size())));
}

ContainerReader::ContainerReader(const ByteSource& source) : source_(source) {
  const Header header = read_header(source);
  std::vector<TableEntry> table(header.section_count);
  source.read(sizeof(Header), table.data(), table.size() * sizeof(TableEntry));
  if (head_checksum(header, table) != header.checksum)
    fail(Code::kDamagedEngine, "the engine is damaged: its table of sections does not match its checksum");

  std::uint64_t end = sizeof(Header) + table.size() * sizeof(TableEntry);
  for (const TableEntry& entry : table) {
    const std::string name(entry.name.data(), strnlen(entry.name.data(), entry.name.size()));
    const std::string_view padding = padding_after(end);
    if (entry.offset != end + padding.size() || entry.offset > source.size() ||
        entry.size_bytes > source.size() - entry.offset)
      fail(Code::kDamagedEngine, "the engine is damaged: section {} is out of place", quote(name));
    if (source.read(end, padding.size()) != padding)
      fail(Code::kDamagedEngine, "the engine is damaged: the padding before section {} is not zero", quote(name));
    sections_.push_back(
        {name, entry.version, (entry.flags & kRequiredFlag) != 0, entry.offset, entry.size_bytes, entry.checksum});
    end = entry.offset + entry.size_bytes;
  }
  if (end != source.size()) fail(Code::kDamagedEngine, "the engine is damaged: bytes follow its last section");
}

void ContainerReader::read(const Section& section, void* to) const {
  const std::uint64_t checksum = hash_stream([&](const TakeBytes& take) {
    read_in_pieces(source_, section.offset, {static_cast<char*>(to), section.size_bytes}, take);
  });
  if (checksum != section.checksum)
    fail(Code::kDamagedEngine, "the engine is damaged: section {} does not match its checksum", quote(section.name));
}

std::string ContainerReader::read(const Section& section) const {
  std::string bytes(section.size_bytes, '\0');
  read(section, bytes.data());
  return bytes;
}

}  // namespace temper
