#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "cli/files/decoders.h"
#include "cli/files/orientation.h"
#include "support/fail.h"

namespace temper::cli {

// The decoder of animations reads stills too, and puts a first frame on its canvas.
StoredImage decode_webp(std::string_view bytes) {
  const auto require = [](bool holds) {
    if (!holds) fail(Code::kInvalidArgument, "the WebP image is damaged or cut short");
  };
  const WebPData file{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
  int width = 0;
  int height = 0;
  require(WebPGetInfo(file.bytes, file.size, &width, &height) != 0);
  StoredImage image{allocate_pixels(DType::kU8, height, width)};

  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(WebPAnimDecoderNew(&file, nullptr),
                                                                                   WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  std::uint8_t* rgba = nullptr;
  int end_ms = 0;
  require(decoder && WebPAnimDecoderGetInfo(decoder.get(), &canvas) != 0 &&
          static_cast<int>(canvas.canvas_width) == width && static_cast<int>(canvas.canvas_height) == height &&
          WebPAnimDecoderGetNext(decoder.get(), &rgba, &end_ms) != 0);
  for (std::int64_t pixel = 0; pixel < std::int64_t{height} * width; ++pixel)
    std::copy_n(rgba + 4 * pixel, 3, static_cast<std::uint8_t*>(image.pixels.data()) + 3 * pixel);

  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0)
    image.orientation = exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  WebPDemuxReleaseChunkIterator(&exif);
  return image;
}

}  // namespace temper::cli
