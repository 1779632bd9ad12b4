#include <png.h>

#include <array>
#include <csetjmp>
#include <cstdio>
#include <memory>

// It needs <cstdio> before it.
#include <jpeglib.h>

#include "cli/files/image.h"
#include "support/fail.h"

namespace temper::cli {
namespace {

constexpr std::string_view kPngMagic = "\x89PNG";
constexpr std::string_view kJpegMagic = "\xff\xd8\xff";

/// A few bytes of header can claim any size.
Tensor allocate_pixels(std::int64_t height, std::int64_t width, std::int64_t channels) {
  constexpr std::int64_t kMostPixels = std::int64_t{1} << 28;
  if (height * width > kMostPixels)
    fail(Code::kUnsupported, "the image is {} x {}, but at most {} pixels are read", height, width, kMostPixels);
  return Tensor::empty(DType::kU8, {height, width, channels});
}

Tensor decode_png(std::string_view bytes) {
  png_image image{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, decltype(&png_image_free)> cleanup(&image, png_image_free);
  if (png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()) != 0) {
    // Read with alpha and then drop it, as other loaders do; libpng would blend it in.
    image.format = PNG_FORMAT_RGBA;
    image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
    const Tensor rgba = allocate_pixels(image.height, image.width, 4);
    if (png_image_finish_read(&image, nullptr, rgba.data(), 0, nullptr) != 0)
      return Tensor::view(DType::kU8, {image.height, image.width, 3}, rgba.data(), {}, rgba.strides_elements(),
                          rgba.owner())
          .dense();
  }
  fail(Code::kInvalidArgument, "the PNG image is damaged: {}", image.message);
}

/// libjpeg reports a fault by calling a function that must not return, so that jumps back to `attempt`.
class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = escape;
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0) escape(state);  // A warning means that pixels were made up.
    };
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  Tensor decode(std::string_view bytes) {
    attempt([&] {
      jpeg_create_decompress(&state_);
      jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_read_header(&state_, TRUE);
    });
    Tensor pixels = allocate_pixels(state_.image_height, state_.image_width, 3);
    attempt([&] {
      state_.out_color_space = JCS_RGB;
      jpeg_start_decompress(&state_);
      while (state_.output_scanline < state_.output_height) {
        JSAMPROW row = static_cast<JSAMPROW>(pixels.data()) + size_t{3} * state_.output_scanline * state_.output_width;
        jpeg_read_scanlines(&state_, &row, 1);
      }
    });
    return pixels;
  }

 private:
  [[noreturn]] static void escape(j_common_ptr state) {
    auto& self = *static_cast<JpegDecoder*>(state->client_data);
    state->err->format_message(state, self.message_.data());
    std::longjmp(self.landing_, 1);
  }

  /// `calls` must hold nothing that needs destroying.
  template <class Calls>
  void attempt(Calls&& calls) {
    if (setjmp(landing_) != 0) fail(Code::kInvalidArgument, "cannot read the JPEG image: {}", message_.data());
    calls();
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf landing_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

}  // namespace

bool is_image(std::string_view bytes) { return bytes.starts_with(kPngMagic) || bytes.starts_with(kJpegMagic); }

Tensor decode_image(std::string_view bytes) {
  return bytes.starts_with(kPngMagic) ? decode_png(bytes) : JpegDecoder().decode(bytes);
}

}  // namespace temper::cli
