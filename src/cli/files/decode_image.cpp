#include "cli/files/decoders.h"
#include "cli/files/image.h"
#include "cli/files/orientation.h"
#include "support/fail.h"

namespace temper::cli {
namespace {

using Decode = StoredImage (*)(std::string_view bytes);

Decode decoder_for(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG")) return decode_png;
  if (bytes.starts_with("\xff\xd8\xff")) return decode_jpeg;
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP") return decode_webp;
  // An ONNX tensor with a name of 77 bytes can start with these letters too, but has no zeros in that name.
  if (bytes.starts_with("BM") && bytes.size() >= 18 && bytes[17] == '\0') return decode_bmp;
  return nullptr;
}

}  // namespace

Tensor allocate_pixels(DType dtype, std::int64_t height, std::int64_t width) {
  constexpr std::int64_t kMostPixels = std::int64_t{1} << 28;
  if (height * width > kMostPixels)
    fail(Code::kUnsupported, "the image is {} x {}, but at most {} pixels are read", height, width, kMostPixels);
  return Tensor::empty(dtype, {height, width, 3});
}

bool is_image(std::string_view bytes) { return decoder_for(bytes) != nullptr; }

Tensor decode_image(std::string_view bytes) {
  const Decode decode = decoder_for(bytes);
  TEMPER_CHECK(decode != nullptr);
  const auto [pixels, orientation] = decode(bytes);
  if (orientation == 1) return pixels;
  const UprightView view(orientation, pixels.shape()[0], pixels.shape()[1]);
  Tensor upright = allocate_pixels(pixels.dtype(), view.height, view.width);
  view.copy(pixels.data(), upright.data(), 3 * dtype_size_bytes(pixels.dtype()));
  return upright;
}

}  // namespace temper::cli
