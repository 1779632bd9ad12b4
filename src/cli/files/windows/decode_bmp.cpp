// With stb_image, since the build for Windows has no Leptonica.
#include <algorithm>
#include <climits>
#include <memory>

#include "cli/files/decoders.h"
#include "support/fail.h"

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#include <stb_image.h>

namespace temper::cli {
namespace {

[[noreturn]] void fail_in_bmp() {
  fail(Code::kInvalidArgument, "the BMP image is damaged, or is compressed\nnote: save it as PNG");
}

/// stb_image takes zeros for whatever a file lacks, so reading beyond the end is noted here.
struct BmpStream {
  std::string_view rest;
  bool is_cut_short = false;

  static int read(void* self, char* to, int size) {
    auto& stream = *static_cast<BmpStream*>(self);
    const std::size_t count = stream.rest.copy(to, size);
    stream.rest.remove_prefix(count);
    stream.is_cut_short |= count == 0 && size > 0;
    return static_cast<int>(count);
  }
  static void skip(void* self, int size) {
    std::string_view& rest = static_cast<BmpStream*>(self)->rest;
    rest.remove_prefix(std::min<std::size_t>(size, rest.size()));
  }
  static int is_at_end(void* self) { return static_cast<int>(static_cast<BmpStream*>(self)->rest.empty()); }
};

}  // namespace

StoredImage decode_bmp(std::string_view bytes) {
  constexpr stbi_io_callbacks kCallbacks = {BmpStream::read, BmpStream::skip, BmpStream::is_at_end};
  int width = 0;
  int height = 0;
  BmpStream header{bytes};
  if (stbi_info_from_callbacks(&kCallbacks, &header, &width, &height, nullptr) == 0 || height == INT_MIN) fail_in_bmp();
  const Tensor pixels = allocate_pixels(DType::kU8, std::abs(height), width);  // Negative means top-down.

  BmpStream whole{bytes};
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> rgb(
      stbi_load_from_callbacks(&kCallbacks, &whole, &width, &height, nullptr, 3), stbi_image_free);
  if (!rgb || whole.is_cut_short) fail_in_bmp();
  std::copy_n(rgb.get(), pixels.element_count(), pixels.elements<std::uint8_t>().begin());
  return {pixels};
}

}  // namespace temper::cli
