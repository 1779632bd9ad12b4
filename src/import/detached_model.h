// A model taken apart into its named weights and the rest, so that it can be imported again with other weights.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "import/format.h"

namespace temper {

struct DetachedModel {
  /// An ONNX model that names no other file. It imports with `weights` as `ImportOptions::detached_weights`.
  std::string structure;
  /// The main graph's initializers, and its `Constant` nodes that hold more than one float.
  std::map<std::string, Tensor> weights;
  /// The results of `Identity` on those, each with the weight that it copies. Exporters write equal weights this way.
  /// A weight of such a name takes the place of the node.
  std::map<std::string, std::string> aliases;
};

/// Nothing unless it is ONNX.
std::optional<DetachedModel> detach_weights(const ModelSource& source, const ImportOptions& options);

}  // namespace temper
