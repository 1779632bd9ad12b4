// Which way up a photo is. It needs only the standard library, since examples/detect uses it too.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace temper::cli {

/// The orientation tag of an EXIF block, from 1 to 8. It is 1, upright, if the block lacks it or is damaged.
inline int exif_orientation(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr std::size_t kOrientationTag = 274;
  constexpr std::size_t kEntryBytes = 12;
  if (exif.starts_with(kPrefix)) exif.remove_prefix(kPrefix.size());
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return 1;
  const auto number = [&](std::size_t offset, std::size_t width) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < width && offset + width <= exif.size(); ++i)
      value = value << 8U | static_cast<std::uint8_t>(exif[offset + (is_big_endian ? i : width - 1 - i)]);
    return value;
  };
  // The first directory is a count, and then entries of a tag, a type, a count and a value.
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + i * kEntryBytes;
    const std::size_t value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

/// Where the pixels of the upright picture are among the stored ones: at `first + y * row_step + x * column_step`.
struct UprightView {
  UprightView(int orientation, std::int64_t stored_height, std::int64_t stored_width) {
    const bool is_transposed = orientation >= 5;
    const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    const bool reverses_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    const std::int64_t down = reverses_rows ? -stored_width : stored_width;
    const std::int64_t across = reverses_columns ? -1 : 1;
    height = is_transposed ? stored_width : stored_height;
    width = is_transposed ? stored_height : stored_width;
    first = (reverses_rows ? (stored_height - 1) * stored_width : 0) + (reverses_columns ? stored_width - 1 : 0);
    row_step = is_transposed ? across : down;
    column_step = is_transposed ? down : across;
  }

  /// Writes them in order.
  void copy(const void* stored, void* upright, std::int64_t pixel_bytes) const {
    char* to = static_cast<char*>(upright);
    for (std::int64_t y = 0; y < height; ++y) {
      for (std::int64_t x = 0; x < width; ++x) {
        const std::int64_t place = first + y * row_step + x * column_step;
        to = std::copy_n(static_cast<const char*>(stored) + place * pixel_bytes, pixel_bytes, to);
      }
    }
  }

  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t first = 0;
  std::int64_t row_step = 0;
  std::int64_t column_step = 0;
};

}  // namespace temper::cli
