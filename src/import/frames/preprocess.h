// From frames to a model's input. Engines with `Preprocessing` hold these operators, and the command runs the same
// ones on image files.
#pragma once

#include "import/frames/pixels.h"

namespace temper {

/// Where a frame lies in the model's image, along one axis.
struct Placement {
  Dim frame_size;
  Dim start;
  Dim size;
};

struct Prepared {
  Value input;
  Placement rows;
  Placement columns;
};

/// Makes a value of type `input`. The format and the sizes are those of `layout`, and not those in `options`.
/// Frames may also be u16: floats then have their levels from 0 to 255 with fractions, and integers as they are.
Prepared preprocess(Value frames, const FrameLayout& layout, const TensorType& input, const ImageAxes& axes,
                    const Preprocessing& options);

/// Takes boxes [..., 4] from the model's pixels to the frame's, and cuts them off at its edges.
Value boxes_in_frame(Value boxes, const Prepared& prepared);

}  // namespace temper
