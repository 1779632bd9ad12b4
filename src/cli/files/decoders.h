// The libraries that read each format of image, set up as OpenCV's `imread` sets them up: gamma, colour profiles and
// alpha are ignored.
#pragma once

#include <cstdint>
#include <string_view>

#include "temper/tensor.h"

namespace temper::cli {

struct StoredImage {
  Tensor pixels;        ///< RGB as u8 or u16 [height, width, 3], in the order of the file.
  int orientation = 1;  ///< As in EXIF.
};

StoredImage decode_png(std::string_view bytes);
StoredImage decode_jpeg(std::string_view bytes);
StoredImage decode_webp(std::string_view bytes);
StoredImage decode_bmp(std::string_view bytes);

/// Refuses an absurd size, which a few bytes of header can claim.
Tensor allocate_pixels(DType dtype, std::int64_t height, std::int64_t width);

}  // namespace temper::cli
