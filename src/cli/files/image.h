// PNG and JPEG files as inputs.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "temper/engine.h"

namespace temper::cli {

struct ImageOptions {
  std::optional<std::array<std::int64_t, 2>> size;  ///< Height and width.
  // One value, or one for each channel in the input's order. Empty means the default.
  std::vector<double> mean;
  std::vector<double> scale;
  bool is_bgr = false;
};

bool is_image(std::string_view bytes);
/// RGB as u8[height, width, 3]. Any bytes are safe.
Tensor decode_image(std::string_view bytes);

/// Resizes and normalises RGB pixels, in the arrangement that the input's shape shows: with or without a batch, with
/// one channel or three, and with the channels first or last.
Tensor image_as_input(const Tensor& pixels, const TensorInfo& input, const ImageOptions& options);

}  // namespace temper::cli
