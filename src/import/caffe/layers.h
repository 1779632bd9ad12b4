// Caffe's layers. The fields of a layer are the plain values of all its `*_param` blocks, by their last name.
#pragma once

#include "import/caffe/blobs.h"
#include "import/layers/formulas.h"
#include "import/layers/layer.h"

namespace temper::caffe {

struct CaffeLayer : Layer {
  const Blobs& blobs;

  Value blob(int index, const Shape& shape, BlobRole role) const { return b.constant(blobs.get(index, shape, role)); }
  /// A field that is an axis of the first input.
  int axis(const std::string& field, int fallback) const {
    return resolve_axis(fields.integer(field, fallback), input(0).rank());
  }
};

struct LayerType {
  enum class Weights : bool { kNone, kSome };
  std::function<Values(const CaffeLayer&)> convert;
  Weights weights = Weights::kNone;
};
using LayerTypes = std::map<std::string, LayerType, std::less<>>;

inline constexpr auto kLearnt = LayerType::Weights::kSome;

LayerTypes window_layers();
LayerTypes arithmetic_layers();
LayerTypes shape_layers();
LayerTypes detection_layers();

/// Applies the fields `mean_file`, `mean_value` and `scale`, which only the user sets, to an input of the network.
Values preprocess_input(const Layer& layer);

}  // namespace temper::caffe
