#include "import/caffe/blobs.h"

#include <algorithm>
#include <array>

#include "import/files.h"
#include "import/format.h"
#include "import/layers/layer.h"
#include "support/hash.h"
#include "support/tensors.h"

namespace temper::caffe {
namespace {

constexpr Key kLayer{"layer", 100};
constexpr Key kOldLayer{"layers", 2};

/// NVIDIA's fork keeps the elements as bytes.
Tensor read_raw(std::string_view bytes, int64_t type) {
  constexpr std::array kTypes = {DType::kF64, DType::kF32, DType::kF16, DType::kI32, DType::kU32};
  if (type < 0 || type >= std::ssize(kTypes)) fail(Code::kInvalidModel, "a blob has the unknown data type {}", type);
  return Tensor::copy_of(kTypes.at(type), {std::ssize(bytes) / dtype_size_bytes(kTypes.at(type))}, bytes.data());
}

Tensor read_elements(const Message& blob) {
  if (constexpr Key kRaw{"raw_data", 12}; blob.has(kRaw))
    return read_raw(blob.string(kRaw), blob.integer({"raw_data_type", 10}));
  if (constexpr Key kDoubles{"double_data", 8}; blob.has(kDoubles)) return blob.reals(kDoubles, DType::kF64);
  return blob.reals({"data", 5}, DType::kF32);
}

Tensor random_blob(const std::string& name, const Ints& shape, BlobRole role) {
  if (role == BlobRole::kWeights) return random_weights(name, shape, checked_product({shape.begin() + 1, shape.end()}));
  const bool is_factor = role == BlobRole::kFactor;
  return random_tensor(DType::kF32, shape, hash_text(name), is_factor ? 0.5 : -0.1, is_factor ? 1 : 0.1);
}

}  // namespace

Tensor read_blob(const Message& blob) {
  const Tensor elements = convert(read_elements(blob), DType::kF32);
  constexpr Key kShape{"shape", 7};
  const Ints shape = blob.has(kShape) ? blob.child(kShape).integers({"dim", 1})
                                      : Ints{blob.integer({"num", 1}), blob.integer({"channels", 2}),
                                             blob.integer({"height", 3}), blob.integer({"width", 4})};
  return checked_product(shape) == elements.element_count() ? elements.reshaped(shape) : elements;
}

Tensor read_blob_file(const std::filesystem::path& path) {
  return at_place([&] { return path.string(); },
                  [&] { return read_blob(Message::from_binary(InputFile(path).read_all(), "Caffe blob")); });
}

bool is_weights_file(std::string_view bytes) {
  const WireMessage net = scan_message(bytes);
  if (net.is_malformed || net.fields.empty() || net.fields[0].type != WireType::kBytes) return false;
  if (const WireField* layer = net.find(kLayer.number, WireType::kBytes)) {
    return scan_message(layer->bytes).find(2, WireType::kBytes) != nullptr;
  }
  const WireField* layer = net.find(kOldLayer.number, WireType::kBytes);
  if (layer == nullptr) return false;
  const WireMessage old = scan_message(layer->bytes);
  return !old.is_malformed && old.find(3, WireType::kBytes) != nullptr;
}

WeightsFile::WeightsFile(const std::filesystem::path& path) : bytes_(InputFile(path).read_all()) {
  reject_lookalikes(bytes_);
  const Message net = Message::from_binary(bytes_, "Caffe weights file");
  const auto add = [&](const Message& layer, int name_number, int blobs_number) {
    std::vector<Message> blobs = layer.children({"blobs", blobs_number});
    if (!blobs.empty()) layers_[std::string(layer.string({"name", name_number}))].push_back(std::move(blobs));
  };
  for (const Message& layer : net.children(kLayer)) add(layer, 1, 7);
  for (const Message& layer : net.children(kOldLayer)) {
    add(layer, 4, 6);
    add(layer.child({"layer", 1}), 1, 50);  // The first generation.
  }
}

std::vector<Message> WeightsFile::blobs_of(const std::string& layer, int occurrence) const {
  const auto found = layers_.find(layer);
  if (found == layers_.end()) return {};
  return found->second[std::min(occurrence, count_of(found->second) - 1)];
}

Tensor Blobs::get(int index, const Shape& shape, BlobRole role) const {
  if (is_stored(index)) {
    const Tensor blob = read_blob(*slots[index].stored);
    Shape fixed = shape;
    const auto open = std::find_if(fixed.begin(), fixed.end(), [](const Dim& size) { return !size.is_constant(); });
    if (open != fixed.end()) {
      *open = 1;
      *open = floor_div(blob.element_count(), element_count(fixed));
    }
    if (element_count(fixed) != blob.element_count()) {
      fail(Code::kInvalidModel, "blob {} of the weights is {}, but the layer needs {}", index, bracketed(blob.shape()),
           bracketed(shape));
    }
    return blob.reshaped(evaluate(fixed, {}));
  }
  if (!may_be_random && has_weights_file) {
    throw Error(Code::kInvalidModel, text("the weights file has no blob {} for this layer", index))
        .add_note("layers are matched by name: is this the .caffemodel that belongs to the .prototxt?");
  }
  if (!may_be_random) {
    throw Error(Code::kInvalidArgument, "the layer has weights, but a .prototxt holds none")
        .add_note("give the .caffemodel with --weights FILE, or use --random-weights to measure speed only");
  }
  const std::optional<Ints> sizes = static_sizes(shape);
  if (!sizes) fail(Code::kInvalidArgument, "random weights need fixed sizes, but these would be {}", bracketed(shape));
  const bool is_shared = index < count_of(slots) && !slots[index].shared_name.empty();
  return random_blob(is_shared ? slots[index].shared_name : text("{}/{}", layer, index), *sizes, role);
}

}  // namespace temper::caffe
