// PNG, JPEG, WebP and BMP files as inputs.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "temper/engine.h"

namespace temper::cli {

struct ImageOptions {
  std::optional<std::array<std::int64_t, 2>> size;  ///< Height and width.
  Preprocessing preprocessing;                      ///< Without what describes frames, and without `antialias`.
  std::optional<bool> antialias;                    ///< By default true for files, and false for frames.
  bool is_given = false;                            ///< Whether any of these is not the default.
};

bool is_image(std::string_view bytes);
/// The pixels that OpenCV's `imread` gives, as RGB [height, width, 3]: u8, or u16 if the file has them. Malformed input
/// that passes `is_image` throws.
Tensor decode_image(std::string_view bytes);

}  // namespace temper::cli
