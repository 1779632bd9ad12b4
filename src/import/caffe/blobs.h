// The learnt parameters of a Caffe network, from wherever they come.
#pragma once

#include "import/import.h"
#include "import/layers/message.h"

namespace temper::caffe {

/// As f32, in the shape that it declares, if that agrees with its data.
Tensor read_blob(const Message& blob);

/// A mean `.binaryproto`.
Tensor read_blob_file(const std::filesystem::path& path);

/// Whether the bytes look like a `.caffemodel`.
bool is_weights_file(std::string_view bytes);

class WeightsFile {
 public:
  explicit WeightsFile(const std::filesystem::path& path);
  WeightsFile(const WeightsFile&) = delete;
  WeightsFile& operator=(const WeightsFile&) = delete;

  /// Names may repeat: `occurrence` counts the earlier layers of that name that have blobs.
  std::vector<Message> blobs_of(const std::string& layer, int occurrence) const;

 private:
  std::string bytes_;
  std::map<std::string, std::vector<std::vector<Message>>, std::less<>> layers_;
};

/// What a blob is for, which decides the range of random values for it.
enum class BlobRole : std::uint8_t { kWeights, kOffset, kFactor };

/// Those of one layer.
struct Blobs {
  struct Slot {
    std::optional<Message> stored;
    std::string shared_name;  ///< Layers that give a blob the same name share it.
  };
  std::string layer;
  std::vector<Slot> slots;
  bool has_weights_file = false;
  bool may_be_random = false;

  bool is_stored(int index) const { return index < count_of(slots) && slots[index].stored; }
  /// Old files pad shapes to four axes, so only the counts have to agree. One size may be dynamic, and is then taken
  /// from the blob.
  Tensor get(int index, const Shape& shape, BlobRole role) const;
};

}  // namespace temper::caffe
