// What an engine's graph proves about running several things at once. Whoever joins callers' inputs into a batch,
// splits one, or pads one needs this: a model may reduce over its batch, or take the scale of a quantisation from all
// of it.
//
// The proofs hold for all inputs that are not empty. Results may still differ by rounding, as between any two shapes.
#pragma once

#include <optional>
#include <string>

#include "temper/engine.h"

namespace temper {

/// Nothing if it is proved that concatenating the inputs of several runs along their first axes gives their outputs,
/// concatenated in the same way. Otherwise, what stands in the way of that, for people to read.
TEMPER_API std::optional<std::string> obstacle_to_batching(const Engine& engine);

struct PaddingObstacle {
  std::string reason;
  /// The model has what may be a mask. Then padding may be harmless all the same, which only running it can show.
  bool has_mask = false;
};

/// Nothing if it is proved that, with zeros added at the end of the inputs' dimension `dim`, each output starts along
/// every axis with what it would have been. `dim` is an entry of `TensorInfo::dim_names`.
TEMPER_API std::optional<PaddingObstacle> obstacle_to_padding(const Engine& engine, const std::string& dim);

}  // namespace temper
