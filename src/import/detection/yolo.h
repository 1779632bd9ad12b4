// The heads of YOLO and its like, whose boxes are already in pixels.
#pragma once

#include "import/detection/selection.h"
#include "temper/options.h"

namespace temper {

/// Each box is a candidate for its best class alone. There are at most `options.max_detections` slots.
Detections select_from_head(Value head, const Detection& options);

}  // namespace temper
