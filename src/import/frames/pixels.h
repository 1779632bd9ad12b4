// Where the pixels are: in a camera's frame, and in a model's input.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ir/builder.h"
#include "temper/options.h"

namespace temper {

struct PixelFormatInfo {
  PixelFormat format;
  std::string_view name;
  int64_t channels = 3;
  bool is_bgr = false;
  bool is_planar = false;

  /// Without alpha.
  int64_t colours() const { return channels == 1 ? 1 : 3; }
};

std::span<const PixelFormatInfo> pixel_formats();
const PixelFormatInfo& info(PixelFormat format);

/// A batch of frames in memory.
struct FrameLayout {
  PixelFormat format = PixelFormat::kRGB;
  Dim count = 1;
  Dim height;
  Dim width;
  int64_t pitch_bytes = 0;  ///< As in `Preprocessing`.

  TensorType type() const;
  /// From a tensor of that type to u8[count, height, width, colours], with blue first or last.
  Value read(Value frames, bool as_bgr) const;
  /// The reverse, from colours in the format's own order.
  Value write(Value pixels) const;
};

/// How a model's input holds images: with or without a batch, with one channel or three, and those first or last.
struct ImageAxes {
  int channel = -1;  ///< None for a grey image without one.
  int height = 0;    ///< The width is the next axis.
  int64_t channels = 1;

  /// Nothing if that is not the shape of images. A size that is not fixed is negative.
  static std::optional<ImageAxes> of(const Ints& shape);
};

}  // namespace temper
