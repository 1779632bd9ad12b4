// The plugins that every importer has without a library: the open ones of TensorRT and of MMDeploy.
#pragma once

#include "import/layers/layer.h"

namespace temper {

const LayerTable& built_in_plugins();
/// Those of one of them. TensorRT's later versions only moved to newer interfaces, so one function serves all.
Words built_in_versions(std::string_view name);

// The table's parts, with `tensorrt_plugins` of import/detection.
LayerTable arithmetic_plugins();
LayerTable bert_plugins();
LayerTable mask_rcnn_plugins();
LayerTable region_plugins();
LayerTable sampling_plugins();

}  // namespace temper
