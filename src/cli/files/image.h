// PNG, JPEG, WebP and BMP files as inputs.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "temper/engine.h"

namespace temper {
struct FrameLayout;
}

namespace temper::cli {

struct ImageOptions {
  std::optional<std::array<std::int64_t, 2>> size;  ///< Height and width.
  Preprocessing preprocessing;                      ///< Without what describes frames, and without `antialias`.
  std::optional<bool> antialias;                    ///< By default files are, and frames are not.
  bool is_given = false;                            ///< Whether any of these is not the default.
};

bool is_image(std::string_view bytes);
/// The pixels that OpenCV's `imread` gives, as RGB [height, width, 3]: u8, or u16 if the file has them. Any bytes that
/// pass `is_image` are safe.
Tensor decode_image(std::string_view bytes);

/// Resizes and normalises RGB pixels, in the arrangement that the input's shape shows: with or without a batch, with
/// one channel or three, and with the channels first or last.
Tensor image_as_input(const Tensor& pixels, const TensorInfo& input, const ImageOptions& options);

/// For an engine that does that itself. The image is only resized where the layout has a size other than -1.
Tensor image_as_frame(const Tensor& pixels, FrameLayout layout);

}  // namespace temper::cli
