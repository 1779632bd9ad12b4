#include "import/frames/pixels.h"

#include <array>

namespace temper {
namespace {

constexpr std::array kFormats = {
    PixelFormatInfo{PixelFormat::kRGB, "rgb"},
    PixelFormatInfo{PixelFormat::kBGR, "bgr", 3, true},
    PixelFormatInfo{PixelFormat::kRGBA, "rgba", 4},
    PixelFormatInfo{PixelFormat::kBGRA, "bgra", 4, true},
    PixelFormatInfo{PixelFormat::kGrey, "grey", 1},
    PixelFormatInfo{PixelFormat::kPlanarRGB, "planar-rgb", 3, false, true},
    PixelFormatInfo{PixelFormat::kPlanarBGR, "planar-bgr", 3, true, true},
};

}  // namespace

std::span<const PixelFormatInfo> pixel_formats() { return kFormats; }

const PixelFormatInfo& info(PixelFormat format) {
  for (const PixelFormatInfo& known : kFormats)
    if (known.format == format) return known;
  fail(Code::kInvalidArgument, "there is no pixel format {}", static_cast<int>(format));
}

TensorType FrameLayout::type() const {
  const PixelFormatInfo& pixel = info(format);
  const int64_t row_bytes_a_pixel = pixel.is_planar ? 1 : pixel.channels;
  if (pitch_bytes != 0 && !width.is_constant())
    fail(Code::kInvalidArgument, "frames with a pitch need a fixed width\nnote: give the size of the frames");
  if (pitch_bytes != 0 && pitch_bytes < width.value() * row_bytes_a_pixel)
    fail(Code::kInvalidArgument, "the pitch is {} bytes, but a row of {} {} pixels takes {}", pitch_bytes, width,
         pixel.name, width * row_bytes_a_pixel);
  if (pixel.is_planar) return {DType::kU8, {count, pixel.channels, height, pitch_bytes != 0 ? pitch_bytes : width}};
  if (pitch_bytes != 0) return {DType::kU8, {count, height, pitch_bytes}};
  return {DType::kU8, {count, height, width, pixel.channels}};
}

Value FrameLayout::read(Value frames, bool as_bgr) const {
  const PixelFormatInfo& pixel = info(format);
  const Dim frame = Reindex::position(0);
  const Dim row = Reindex::position(1);
  const Dim column = Reindex::position(2);
  const Dim channel = as_bgr == pixel.is_bgr ? Reindex::position(3) : pixel.colours() - 1 - Reindex::position(3);
  Reindex view{{count, height, width, pixel.colours()}, {frame, row, column, channel}};
  if (pixel.is_planar) {
    view.index = {frame, channel, row, column};
  } else if (pitch_bytes != 0) {
    view.index = {frame, row, column * pixel.channels + channel};
  }
  return frames.builder().add(view, {frames});
}

Value FrameLayout::write(Value pixels) const {
  constexpr double kOpaque = 255;
  Builder& b = pixels.builder();
  const PixelFormatInfo& pixel = info(format);
  Value frames = b.pad(pixels, Shape(4), {0, 0, 0, pixel.channels - pixel.colours()}, kOpaque);
  if (pixel.is_planar) frames = b.to_channels_first(frames);
  if (pitch_bytes == 0) return frames;
  if (!pixel.is_planar) frames = b.reshape(frames, {count, height, width * pixel.channels});
  Shape after(frames.rank());
  after.back() = pitch_bytes - frames.shape().back();
  return b.pad(frames, Shape(frames.rank()), after, 0);
}

std::optional<ImageAxes> ImageAxes::of(const Ints& shape) {
  const int rank = count_of(shape);
  if (rank == 2) return ImageAxes{};
  if (rank != 3 && rank != 4) return std::nullopt;
  const auto holds_channels = [&](int axis) { return shape[axis] == 1 || shape[axis] == 3; };
  const int first = rank - 3;
  if (holds_channels(first)) return ImageAxes{first, first + 1, shape[first]};
  if (holds_channels(rank - 1)) return ImageAxes{rank - 1, first, shape[rank - 1]};
  if (shape[first] < 0) return ImageAxes{first, first + 1, rank == 4 ? 3 : 1};
  return std::nullopt;
}

}  // namespace temper
