#include <leptonica/allheaders.h>

#include <memory>
#include <string>

#include "cli/files/decoders.h"
#include "support/fail.h"

namespace temper::cli {
namespace {

struct DestroyPix {
  void operator()(PIX* pix) const { pixDestroy(&pix); }
};
using Pix = std::unique_ptr<PIX, DestroyPix>;

/// Editors save a picture with alpha as "bit fields", which Leptonica refuses as a compression. With the usual masks
/// those are the bytes of a plain file.
std::string without_usual_masks(std::string bytes) {
  using namespace std::string_view_literals;
  constexpr std::size_t kDepthOffset = 28;
  constexpr std::size_t kCompressionOffset = 30;
  constexpr std::size_t kMasksOffset = 54;
  const std::string_view header = bytes;
  if (header.size() > kMasksOffset && header.substr(kDepthOffset).starts_with("\x20\0\3\0\0\0"sv) &&
      header.substr(kMasksOffset).starts_with("\0\0\xff\0\0\xff\0\0\xff\0\0\0"sv))
    bytes[kCompressionOffset] = 0;
  return bytes;
}

}  // namespace

StoredImage decode_bmp(std::string_view bytes) {
  setMsgSeverity(L_SEVERITY_NONE);
  const std::string plain = without_usual_masks(std::string(bytes));
  const Pix stored(pixReadMemBmp(reinterpret_cast<const l_uint8*>(plain.data()), plain.size()));
  // Leptonica would read 16-bit colour as a grey level.
  const Pix rgb(stored && pixGetDepth(stored.get()) != 16 ? pixConvertTo32(stored.get()) : nullptr);
  if (!rgb)
    fail(Code::kInvalidArgument,
         "the BMP image is damaged, or is not an uncompressed one of 1, 4, 8, 24 or 32 bits\nnote: save it as PNG");
  const Tensor pixels = allocate_pixels(DType::kU8, pixGetHeight(rgb.get()), pixGetWidth(rgb.get()));
  const l_uint32* word = pixGetData(rgb.get());
  const std::span<std::uint8_t> levels = pixels.elements<std::uint8_t>();
  for (auto level = levels.begin(); level != levels.end(); ++word)
    for (const int shift : {L_RED_SHIFT, L_GREEN_SHIFT, L_BLUE_SHIFT})
      *level++ = static_cast<std::uint8_t>(*word >> shift);
  return {pixels};
}

}  // namespace temper::cli
