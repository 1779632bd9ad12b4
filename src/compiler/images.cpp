#include "compiler/images.h"

#include <algorithm>

#include "backends/open_device.h"
#include "compiler/samples.h"
#include "import/frames/preprocess.h"
#include "support/conversion.h"
#include "support/ports.h"

namespace temper {
namespace {

/// Converts 16-bit pixels to the input's bit depth. An 8-bit input gets the upper byte.
Tensor in_depth_of(const Tensor& pixels, DType input) {
  if (pixels.dtype() == DType::kU8 || bit_width(input) > 8) return pixels;
  Tensor bytes = Tensor::empty(DType::kU8, pixels.shape());
  const std::span<const std::uint16_t> levels = pixels.elements<const std::uint16_t>();
  std::transform(levels.begin(), levels.end(), bytes.elements<std::uint8_t>().begin(),
                 [](std::uint16_t level) { return static_cast<std::uint8_t>(level >> 8U); });
  return bytes;
}

/// Runs on `pixels` what `prepare` makes of them as one frame.
Tensor compute_on_frame(const Tensor& pixels,
                        const std::function<Value(Value frame, const FrameLayout& layout)>& prepare) {
  const FrameLayout layout{PixelFormat::kRGB, 1, pixels.shape()[0], pixels.shape()[1]};
  Builder b;
  b.output("prepared", prepare(b.input("pixels", {pixels.dtype(), layout.type().shape}), layout));
  const Tensor frame = pixels.reshaped({1, pixels.shape()[0], pixels.shape()[1], 3});
  return runner_on(open_device("cpu", 1))(remove_dead_nodes(b.finish()))({frame}).at(0);
}

}  // namespace

Tensor prepare_image(const Tensor& pixels, const TensorInfo& input, const Preprocessing& preprocessing,
                     const std::optional<std::array<int64_t, 2>>& size) {
  const std::optional<ImageAxes> axes = ImageAxes::of(input.shape);
  if (!axes)
    fail(Code::kInvalidArgument, "input {} is {}, which is not the shape of an image of 1 or 3 channels",
         quote(input.name), type_text(input));
  TensorType type{input.dtype, Shape(input.shape.size(), 1)};
  if (axes->channel >= 0) type.shape[axes->channel] = axes->channels;
  for (int side = 0; side < 2; ++side) {
    const int64_t declared = input.shape[axes->height + side];
    type.shape[axes->height + side] = size ? size->at(side) : declared >= 0 ? declared : pixels.shape()[side];
  }
  const Tensor levels = in_depth_of(pixels, input.dtype);
  // Integers saturate once they are normalised, but pixels that are passed on as they are must fit.
  if (is_signed_integer(input.dtype) && preprocessing.mean.empty() && preprocessing.scale.empty())
    convert_keeping_values(levels, input.dtype);
  return compute_on_frame(levels, [&](Value frame, const FrameLayout& layout) {
    return preprocess(frame, layout, type, *axes, preprocessing).input;
  });
}

Tensor prepare_frame(const Tensor& pixels, FrameLayout layout) {
  if (layout.height == -1) layout.height = pixels.shape()[0];
  if (layout.width == -1) layout.width = pixels.shape()[1];
  const PixelFormatInfo& format = info(layout.format);
  const TensorType type{DType::kU8, {1, layout.height, layout.width, format.colours()}};
  return compute_on_frame(in_depth_of(pixels, DType::kU8), [&](Value frame, const FrameLayout& decoded) {
    const Preprocessing options{.antialias = true, .model_is_bgr = format.is_bgr};
    return layout.write(preprocess(frame, decoded, type, {3, 1, format.colours()}, options).input);
  });
}

}  // namespace temper
