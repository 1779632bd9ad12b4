#include "import/import.h"

#include <algorithm>
#include <array>

#include "import/caffe/caffe.h"
#include "import/files.h"
#include "import/format.h"
#include "import/onnx/detach.h"
#include "import/onnx/onnx.h"
#include "import/tensorflow/tensorflow.h"
#include "import/uff/uff.h"
#include "support/files.h"
#include "support/log.h"

namespace temper {
namespace {

/// The first that recognises a file reads it.
constexpr std::array kFormats = {
    Format{"ONNX", onnx::recognize, onnx::import},
    Format{"UFF", uff::recognize, uff::import},
    Format{"TensorFlow", tensorflow::recognize, tensorflow::import},
    Format{"Caffe", caffe::recognize, caffe::import},
};

Model import_source(const ModelSource& source, const ImportOptions& options) {
  const Format& format = format_of(source);
  log(LogLevel::kDebug, "reading {} of {}", byte_count_text(std::ssize(source.bytes)), format.name);
  Model model = format.import(source, options);
  model.graph = remove_dead_nodes(std::move(model.graph));
  return model;
}

}  // namespace

const Format& format_of(const ModelSource& source) {
  reject_lookalikes(source.bytes);
  std::vector<std::string_view> names;
  for (const Format& format : kFormats) {
    if (format.recognize(source.bytes)) return format;
    names.push_back(format.name);
  }
  if (source.path) reject_by_name(*source.path);
  fail(Code::kInvalidModel, "this is not a model in a format that Temper reads ({}): it starts with {}",
       join(names, ", "), quote(source.bytes.substr(0, 16)));
}

Model import_model(const std::filesystem::path& path, const ImportOptions& options) {
  return at_place([&] { return path.string(); },
                  [&] { return import_source({InputFile(path).read_all(), path}, options); });
}

Model import_model_bytes(std::string_view bytes, const ImportOptions& options) {
  return import_source({bytes, std::nullopt}, options);
}

bool is_part_of_model(const std::filesystem::path& file) {
  if (is_noted_model_file(file)) return true;
  const ByteSource source(file);
  const std::string start = source.read(0, std::min(source.size(), std::uint64_t{1} << 20U));
  return std::any_of(kFormats.begin(), kFormats.end(), [&](const Format& format) { return format.recognize(start); });
}

std::optional<DetachedModel> detach_weights(const ModelSource& source, const ImportOptions& options) {
  reject_lookalikes(source.bytes);
  return onnx::recognize(source.bytes) ? std::optional(onnx::detach(source, options)) : std::nullopt;
}

}  // namespace temper
