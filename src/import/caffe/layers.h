// Caffe's layers. The fields of a layer are the plain values of all its `*_param` blocks, by their last name.
#pragma once

#include "import/caffe/blobs.h"
#include "import/layers/formulas.h"
#include "import/layers/layer.h"

namespace temper::caffe {

struct CaffeLayer : Layer {
  const Blobs& blobs;

  /// Each stored blob is also a field, so that an unread blob is reported.
  static std::string blob_field(int index) { return text("blob{}", index); }
  Value blob(int index, const Shape& shape, BlobRole role) const {
    fields.dismiss({blob_field(index).c_str()});
    return b.constant(blobs.get(index, shape, role));
  }
  /// Whether the layer is marked to work as in training, whatever the network's phase.
  bool is_training() const { return fields.choice("phase", {"TRAIN", "TEST"}, 1) == 0; }
  /// For layers that draw random numbers in training.
  void require_test_phase() const {
    if (!is_training()) return;
    throw Error(Code::kUnsupported, "in the phase TRAIN this layer is random")
        .add_note(text("for its result at test time, use --set {}.phase=TEST", name));
  }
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

/// Makes a field of each key in the `param_str` of a Proposal layer that the layer does not read.
void add_unknown_proposal_keys(Fields& fields);

}  // namespace temper::caffe
