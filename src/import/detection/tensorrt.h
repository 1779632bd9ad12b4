// TensorRT's detection plugins, under its names and with its fields. Each expands into built-in operators.
#pragma once

#include "import/detection/selection.h"
#include "import/layers/layer.h"

namespace temper {

const LayerTable& tensorrt_plugins();

/// As NMS_TRT gives them: rows [images, 1, places, 7] with boxes clamped to the image, and counts [images, 1, 1, 1].
Values nms_outputs(Detections found, int64_t places);

}  // namespace temper
