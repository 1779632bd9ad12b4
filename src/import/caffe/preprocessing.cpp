#include "import/caffe/preprocessing.h"

#include "import/caffe/blobs.h"
#include "import/layers/formulas.h"
#include "support/os/paths.h"

namespace temper::caffe {
namespace {

namespace fs = std::filesystem;

/// Caffe reads the path from whichever folder it is run in. A model may only name files in its own.
std::optional<fs::path> find_beside(const std::optional<fs::path>& model, const fs::path& written) {
  if (!model) return std::nullopt;
  for (const fs::path& relative : {written.lexically_normal(), written.filename()}) {
    if (relative.empty() || relative.has_root_path() || *relative.begin() == "..") continue;
    if (fs::path path = model->parent_path() / relative; os::is_regular_file(path)) return path;
  }
  return std::nullopt;
}

/// Null if there is none.
Value mean_image(const Layer& layer, const std::optional<fs::path>& model, bool may_be_random) {
  const std::string written = layer.fields.word("mean_file", "");
  if (written.empty()) return {};
  const auto path = layer.fields.is_corrected("mean_file") ? fs::path(written) : find_beside(model, written);
  if (path) return layer.b.with_rank(layer.b.constant(read_blob_file(*path)), 4);
  if (may_be_random) return {};
  throw Error(Code::kFile, text("its mean image {} is not in the model's folder", quote(written)))
      .add_note(
          text("name it with --set {0}.mean_file=PATH, or if the caller subtracts the mean, use --set {0}.mean_file=",
               layer.name));
}

Value middle_of(Value image, int axis, const Dim& size) {
  return checked_slice(image, axis, floor_div(image.dim(axis) - size, 2), size);
}

}  // namespace

LayerFunction preprocessing(const ModelSource& source, const ImportOptions& options) {
  return [model = source.path, may_be_random = options.random_weights](const Layer& layer) {
    Builder& b = layer.b;
    Value x = layer.input(0);
    if (const int64_t crop = layer.fields.integer("crop_size", 0); crop > 0) {
      for (const int axis : {2, 3}) x = middle_of(x, axis, min(layer.input(0, 4).dim(axis), crop));
    }
    if (Value mean = mean_image(layer, model, may_be_random)) {
      // The mean is that of the training images, from whose middle the network's input is cut.
      layer.input(0, 4);
      for (const int axis : {2, 3}) mean = mean.dim(axis) == 1 ? mean : middle_of(mean, axis, x.dim(axis));
      x = x - mean;
    }
    if (const Reals means = layer.fields.reals("mean_value"); !means.empty()) {
      const int axis = resolve_axis(1, x.rank());
      if (means.size() > 1) b.require_equal(std::ssize(means), x.dim(axis), "there are {} mean values for {} channels");
      x = x - b.along_axis(floats(b, means), axis, x.rank());
    }
    const double scale = layer.fields.real("scale", 1);
    return Values{scale == 1 ? x : x * scale};
  };
}

}  // namespace temper::caffe
