// Resizing images f32[n, height, width, channels] whose sizes may be symbols. Pixels are squares, and both images cover
// the same area. Coordinates are computed in integers, so they are exact and become part of a kernel's addresses.
#pragma once

#include "ir/builder.h"

namespace temper {

/// From the four nearest pixels, as OpenCV's INTER_LINEAR. It fuses into whatever follows.
Value resize_bilinear(Value images, const Dim& height, const Dim& width);

/// With a triangle filter that widens when shrinking, as Pillow's BILINEAR. It takes a step for each axis.
Value resize_antialiased(Value images, const Dim& height, const Dim& width);

}  // namespace temper
