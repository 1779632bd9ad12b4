#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <vector>

// jpeglib.h needs <cstdio> before it.
#include <jpeglib.h>
// jerror.h's codes depend on the version that jpeglib.h defines.
#include <jerror.h>

#include "cli/files/decoders.h"
#include "cli/files/orientation.h"
#include "support/fail.h"

namespace temper::cli {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;

/// Warnings about padding and odd headers, which cameras write. Any other warning means that the decoder invented
/// pixels.
constexpr std::array kHarmlessWarnings = {JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR, JWRN_ADOBE_XFORM, JWRN_NOT_SEQUENTIAL};

/// Each ink is stored inverted, as Adobe's programs write it.
void inks_to_rgb(const std::vector<JSAMPLE>& cmyk, JSAMPROW rgb) {
  for (std::size_t pixel = 0; pixel < cmyk.size(); pixel += 4) {
    const int black = cmyk[pixel + 3];
    for (std::size_t ink = 0; ink < 3; ++ink)
      *rgb++ = static_cast<JSAMPLE>(black - (255 - cmyk[pixel + ink]) * black / 256);
  }
}

/// libjpeg reports a fault by calling a function that must not return, so that jumps back to `attempt`.
class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = escape;
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0 && std::count(kHarmlessWarnings.begin(), kHarmlessWarnings.end(), state->err->msg_code) == 0)
        escape(state);
    };
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  StoredImage decode(std::string_view bytes) {
    attempt([&] {
      jpeg_create_decompress(&state_);
      jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_save_markers(&state_, kExifMarker, 0xffff);
      jpeg_read_header(&state_, TRUE);
    });
    const Tensor pixels = allocate_pixels(DType::kU8, state_.image_height, state_.image_width);
    std::vector<JSAMPLE> inks(state_.num_components == 4 ? std::size_t{4} * state_.image_width : 0);
    attempt([&] {
      state_.out_color_space = inks.empty() ? JCS_RGB : JCS_CMYK;
      jpeg_start_decompress(&state_);
      while (state_.output_scanline < state_.output_height) {
        JSAMPROW rgb = static_cast<JSAMPROW>(pixels.data()) + size_t{3} * state_.output_scanline * state_.output_width;
        JSAMPROW row = inks.empty() ? rgb : inks.data();
        jpeg_read_scanlines(&state_, &row, 1);
        inks_to_rgb(inks, rgb);
      }
    });
    return {pixels, orientation()};
  }

 private:
  /// The EXIF orientation. XMP data uses the same JPEG marker, and is skipped.
  int orientation() const {
    for (jpeg_saved_marker_ptr marker = state_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (block.starts_with("Exif")) return exif_orientation(block);
    }
    return 1;
  }

  [[noreturn]] static void escape(j_common_ptr state) {
    auto& self = *static_cast<JpegDecoder*>(state->client_data);
    state->err->format_message(state, self.message_.data());
    std::longjmp(self.landing_, 1);
  }

  /// `calls` must create no object with a destructor, since `longjmp` would skip it.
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

StoredImage decode_jpeg(std::string_view bytes) { return JpegDecoder().decode(bytes); }

}  // namespace temper::cli
