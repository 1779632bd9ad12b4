// The outer layer of an engine file: a header, a table of sections, and the sections. docs/internals/engine-format.md
// has the layout. Each byte is covered by a checksum, or is padding that must be zero.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"

namespace temper {

inline constexpr std::uint32_t kFormatVersion = 1;
/// Of every section in the file, and of every weight in its section.
inline constexpr std::uint64_t kFileAlignment = 256;

struct SectionKind {
  std::string_view name;
  std::uint32_t version = 1;
  bool required = true;  ///< A reader that does not know a required section must refuse the file.
};

struct Section {
  std::string name;
  std::uint32_t version = 0;
  bool required = false;
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
  std::uint64_t checksum = 0;
};

/// The zeros that take `size_bytes` to the next multiple of `kFileAlignment`.
std::string_view padding_after(std::uint64_t size_bytes);

/// Lays out a file without copying the sections' bytes.
class ContainerWriter {
 public:
  void add(const SectionKind& kind, std::string content);
  void add_stream(const SectionKind& kind, ByteStream content);
  /// The whole file. It is valid while the writer is.
  ByteStream finish();
  /// Once it is finished.
  std::uint64_t size_bytes() const { return size_bytes_; }

 private:
  struct Pending {
    SectionKind kind;
    ByteStream content;
    std::string_view padding_before;
  };
  std::vector<Pending> sections_;
  std::string head_;
  std::uint64_t size_bytes_ = 0;
};

bool starts_like_engine(const ByteSource& source);

/// Checks the header and the table at once, and each section as it is read. Faults throw `kDamagedEngine`.
class ContainerReader {
 public:
  explicit ContainerReader(const ByteSource& source);

  const std::vector<Section>& sections() const { return sections_; }
  void read(const Section& section, void* to) const;
  std::string read(const Section& section) const;

 private:
  const ByteSource& source_;
  std::vector<Section> sections_;
};

}  // namespace temper
