#include "compiler/open_source.h"

#include "engine/container.h"

namespace temper {
namespace {

ByteSource open_bytes(const std::filesystem::path& path) {
  return about_file(path, [&] {
    if (os::is_folder(path)) reject_by_name(path);
    return ByteSource(path);
  });
}

}  // namespace

OpenSource::OpenSource(const std::filesystem::path& file) : bytes(open_bytes(file)), path(file) {}

OpenSource::OpenSource(std::span<const std::byte> content)
    : bytes(content), memory(reinterpret_cast<const char*>(content.data()), content.size()) {}

OpenSource::OpenSource(DefinedModel model) : bytes(std::span<const std::byte>()), defined(std::move(model)) {}

bool OpenSource::is_engine() const {
  return !defined && about([&] { return starts_like_engine(bytes); });
}

Model OpenSource::import(const ImportOptions& options) const {
  if (defined) return defined->import(options);
  if (!path) return import_model_bytes(memory, options);
  // The importer opens a model again, to find the files beside it, and puts the path in its own errors.
  if (bytes.is_regular_file()) return import_model(*path, options);
  return about([&] { return import_model_bytes(bytes.read(0, bytes.size()), options); });
}

}  // namespace temper
