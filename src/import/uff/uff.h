// NVIDIA's Universal Framework Format, binary or text. Its nodes mean what the TensorFlow nodes they came from meant.
#pragma once

#include "import/format.h"
#include "import/layers/layer.h"

namespace temper::uff {

bool recognize(std::string_view bytes);
Model import(const ModelSource& source, const ImportOptions& options);

/// All but `Input`, `Const` and `MarkOutput`. The layout of input `i` is the field `order<i>`.
const LayerTable& operators();

/// In a layout, stands after 2 for "and the other spatial axes, ascending".
inline constexpr int64_t kOtherSpatialAxes = INT32_MAX;

}  // namespace temper::uff
