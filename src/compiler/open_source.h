// A model or an engine, in a file or in memory.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "import/detached_model.h"
#include "support/boundary.h"
#include "support/files.h"

namespace temper {

/// A model that has no bytes, such as a `Network`. Only the code that creates one refers to an importer, so the runtime
/// library links without them.
struct DefinedModel {
  std::function<Model(const ImportOptions&)> import;
  std::function<DetachedModel()> detach;
};

struct OpenSource {
  /// With the path in any error.
  explicit OpenSource(const std::filesystem::path& file);
  /// The memory must outlive this.
  explicit OpenSource(std::span<const std::byte> content);
  explicit OpenSource(DefinedModel model);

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
  std::optional<DefinedModel> defined;
};

}  // namespace temper
