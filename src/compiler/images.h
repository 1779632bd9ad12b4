// Preprocessing one image on the host. `pixels` is dense RGB [height, width, 3], as u8 or u16.
#pragma once

#include <array>
#include <optional>

#include "import/frames/pixels.h"
#include "temper/engine.h"

namespace temper {

/// Implements `image_as_input`.
Tensor prepare_image(const Tensor& pixels, const TensorInfo& input, const Preprocessing& preprocessing,
                     const std::optional<std::array<int64_t, 2>>& size);
/// The image is only resized where the layout has a size other than -1.
Tensor prepare_frame(const Tensor& pixels, FrameLayout layout);

}  // namespace temper
