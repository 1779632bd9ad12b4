#include <png.h>

#include <csetjmp>
#include <new>
#include <string>

#include "cli/files/decoders.h"
#include "cli/files/orientation.h"
#include "support/fail.h"

namespace temper::cli {
namespace {

/// libpng's simplified interface always applies gamma. This one reports a fault by jumping back to `attempt`.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, escape, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  StoredImage decode() {
    if (info_ == nullptr) throw std::bad_alloc();
    int passes = 0;
    attempt([&] {
      png_set_read_fn(png_, this, read);
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
      png_set_swap(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const std::int64_t height = png_get_image_height(png_, info_);
    const Tensor pixels = allocate_pixels(png_get_bit_depth(png_, info_) == 16 ? DType::kU16 : DType::kU8, height,
                                          png_get_image_width(png_, info_));
    const std::int64_t row_bytes = pixels.size_bytes() / height;
    TEMPER_CHECK(png_get_rowbytes(png_, info_) == static_cast<std::size_t>(row_bytes));
    attempt([&] {
      for (std::int64_t row = 0; row < passes * height; ++row)
        png_read_row(png_, static_cast<png_bytep>(pixels.data()) + row % height * row_bytes, nullptr);
      png_read_end(png_, info_);
    });
    png_bytep exif = nullptr;
    png_uint_32 exif_bytes = 0;
    png_get_eXIf_1(png_, info_, &exif_bytes, &exif);
    return {pixels, exif_orientation({reinterpret_cast<const char*>(exif), exif_bytes})};
  }

 private:
  static void read(png_structp png, png_bytep to, std::size_t count) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, "it is cut short");
    rest.remove_prefix(rest.copy(reinterpret_cast<char*>(to), count));
  }

  [[noreturn]] static void escape(png_structp png, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  /// `calls` must create no object with a destructor, since `longjmp` would skip it.
  template <class Calls>
  void attempt(Calls&& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail(Code::kInvalidArgument, "the PNG image is damaged: {}", message_);
    calls();
  }

  std::string_view rest_;
  std::string message_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

StoredImage decode_png(std::string_view bytes) { return PngDecoder(bytes).decode(); }

}  // namespace temper::cli
