// A model or an engine, in a file or in memory.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "import/format.h"
#include "support/boundary.h"
#include "support/files.h"

namespace temper {

struct OpenSource {
  /// With the path in any error.
  explicit OpenSource(const std::filesystem::path& file);
  /// The memory must outlive this.
  explicit OpenSource(std::span<const std::byte> content);

  bool is_engine() const;
  /// Its errors have the path, if there is one.
  Model import(const ImportOptions& options) const;

  /// Runs `body`, with the path in front of any error.
  template <class Body>
  decltype(auto) about(const Body& body) const {
    return path ? about_file(*path, body) : body();
  }

  ByteSource bytes;
  std::optional<std::filesystem::path> path;
  std::string_view memory;  ///< If there is no path.
};

}  // namespace temper
