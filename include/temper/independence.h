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

/// Returns nothing if running inputs concatenated along their first axes provably gives the concatenated outputs.
/// Otherwise returns a message that says what prevents the proof.
TEMPER_API std::optional<std::string> obstacle_to_batching(const Engine& engine);

struct PaddingObstacle {
  std::string reason;
  /// The model appears to have a mask, so padding may still be harmless. Only running it can show that.
  bool has_mask = false;
};

/// Returns nothing if zero-padding the end of the inputs' dimension `dim` provably leaves the unpadded part of every
/// output unchanged. `dim` is an entry of `TensorInfo::dim_names`.
TEMPER_API std::optional<PaddingObstacle> obstacle_to_padding(const Engine& engine, const std::string& dim);

}  // namespace temper
