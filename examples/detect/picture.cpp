#include "picture.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <memory>
#include <stdexcept>

// It needs <cstdio> first. Its default error handler prints a message and exits, which suits a small program.
#include <jpeglib.h>

#include "orientation.h"

namespace {

auto open_file(const std::string& path, const char* mode) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), mode), close);
  if (!file) throw std::runtime_error("cannot open " + path);
  return file;
}

std::size_t offset_of(const Picture& picture, int x, int y) {
  return 3 * (static_cast<std::size_t>(std::clamp(y, 0, picture.height - 1)) * picture.width +
              std::clamp(x, 0, picture.width - 1));
}

/// A phone stores the rows as its sensor read them, and a tag that says which way up it was held.
Picture upright(const Picture& stored, jpeg_saved_marker_ptr marker) {
  for (; marker != nullptr; marker = marker->next) {
    const std::string_view block(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (!block.starts_with("Exif")) continue;
    const temper::cli::UprightView view(temper::cli::exif_orientation(block), stored.height, stored.width);
    Picture turned{static_cast<int>(view.width), static_cast<int>(view.height), stored.pixels};
    view.copy(stored.pixels.data(), turned.pixels.data(), 3);
    return turned;
  }
  return stored;
}

}  // namespace

Picture Picture::read_jpeg(const std::string& path) {
  const auto file = open_file(path, "rb");
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_decompress(&jpeg);
  jpeg_stdio_src(&jpeg, file.get());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&jpeg, TRUE);
  jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);
  Picture picture{static_cast<int>(jpeg.output_width), static_cast<int>(jpeg.output_height), {}};
  picture.pixels.resize(std::size_t{3} * picture.width * picture.height);
  for (int y = 0; y < picture.height; ++y) {
    unsigned char* row = &picture.pixels[offset_of(picture, 0, y)];
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  picture = upright(picture, jpeg.marker_list);
  jpeg_destroy_decompress(&jpeg);
  return picture;
}

void Picture::write_jpeg(const std::string& path) const {
  const auto file = open_file(path, "wb");
  jpeg_error_mgr errors{};
  jpeg_compress_struct jpeg{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  jpeg_stdio_dest(&jpeg, file.get());
  jpeg.image_width = width;
  jpeg.image_height = height;
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  for (int y = 0; y < height; ++y) {
    auto* row = const_cast<unsigned char*>(&pixels[offset_of(*this, 0, y)]);
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
}

float Picture::sample(float x, float y, int channel) const {
  x = x * static_cast<float>(width) - 0.5F;
  y = y * static_cast<float>(height) - 0.5F;
  const float left = std::floor(x);
  const float top = std::floor(y);
  const auto at = [&](int dx, int dy) -> float {
    return pixels[offset_of(*this, static_cast<int>(left) + dx, static_cast<int>(top) + dy) + channel];
  };
  return std::lerp(std::lerp(at(0, 0), at(1, 0), x - left), std::lerp(at(0, 1), at(1, 1), x - left), y - top);
}

void Picture::draw_box(float left, float top, float right, float bottom) {
  constexpr std::array<unsigned char, 3> kGreen = {0, 255, 0};
  constexpr int kThickness = 3;
  const auto pixel = [](float place, int size) {
    return static_cast<int>(std::clamp(place, 0.0F, 1.0F) * static_cast<float>(size - 1));
  };
  const int x0 = pixel(left, width);
  const int x1 = pixel(right, width);
  const int y0 = pixel(top, height);
  const int y1 = pixel(bottom, height);
  for (int y = y0; y <= y1; ++y) {
    for (int x = x0; x <= x1; ++x) {
      if (std::min({x - x0, x1 - x, y - y0, y1 - y}) >= kThickness) continue;
      std::copy(kGreen.begin(), kGreen.end(), &pixels[offset_of(*this, x, y)]);
    }
  }
}
