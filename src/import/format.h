// What a model format provides to `import_model`. The list of formats is in `import.cpp`.
#pragma once

#include "import/import.h"

namespace temper {

struct ModelSource {
  std::string_view bytes;
  std::optional<std::filesystem::path> path;  ///< Nothing for a model in memory.
};

struct Format {
  std::string_view name;
  /// Whether the bytes start as a model of this format does. They may be damaged further on.
  bool (*recognize)(std::string_view bytes);
  Model (*import)(const ModelSource& source, const ImportOptions& options);
};

/// Throws if there is none.
const Format& format_of(const ModelSource& source);

/// Whether this process has read the file for a model, or it starts as a model of any format does.
bool is_part_of_model(const std::filesystem::path& file);

/// Throws if the bytes are something that is often mistaken for a model: nothing at all, a Git LFS pointer, a web page,
/// an archive or a checkpoint.
void reject_lookalikes(std::string_view bytes);
/// Throws for what only its name gives away: an encrypted file, or the folder of a SavedModel.
void reject_by_name(const std::filesystem::path& path);

}  // namespace temper
