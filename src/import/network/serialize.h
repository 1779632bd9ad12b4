// A network's model as an ONNX file.
#pragma once

#include <cstddef>
#include <vector>

#include "import/detached_model.h"
#include "import/onnx/model.h"

namespace temper {

/// Throws `kUnsupported` beyond the format's limit of 2 GiB.
std::vector<std::byte> serialize_network(const onnx::ModelDef& model);

/// What `detach_weights` would give for that file, but with no limit on the weights and no copy of them.
DetachedModel detach_network(onnx::ModelDef model);

}  // namespace temper
