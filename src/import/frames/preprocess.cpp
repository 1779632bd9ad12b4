#include "import/frames/preprocess.h"

#include <algorithm>
#include <cmath>

#include "import/frames/resample.h"
#include "import/layers/formulas.h"

namespace temper {
namespace {

/// `a / b` with ties to even, as Python's `round` has them. The two terms count the odd and the even integers from 1 up
/// to the result.
Dim rounded_quotient(const Dim& a, const Dim& b) {
  return floor_div(2 * a + 3 * b - 1, 4 * b) + floor_div(2 * a + b, 4 * b);
}

/// Letterboxes one axis. It takes the scale at which the other side fills its target, limited to its own target.
Placement letterboxed(const Dim& side, const Dim& target, const Dim& other_side, const Dim& other_target) {
  const Dim size = clamp(rounded_quotient(side * other_target, other_side), 1, target);
  return {side, floor_div(target - size, 2), size};
}

/// ITU-R BT.601
Value luma(Value rgb) {
  const Values colours = split_evenly(rgb, 3, 3);
  return colours[0] * 0.299 + colours[1] * 0.587 + colours[2] * 0.114;
}

/// Models are trained on images that were rounded to bytes after resizing. Ties round up, with a margin for rounding
/// error.
Value whole_levels(Value pixels) { return pixels.builder().floor(pixels + (0.5 + 0x1p-10)); }

Value per_channel(Builder& b, std::vector<double> values, double otherwise, int64_t channels, std::string_view option) {
  if (values.empty()) values.push_back(otherwise);
  if (values.size() != 1 && std::ssize(values) != channels)
    fail(Code::kInvalidArgument, "the {} has {} values, but the input has {} channels", option, values.size(),
         channels);
  if (!std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(static_cast<float>(value)); }))
    fail(Code::kInvalidArgument, "the {} is {}, but must be finite", option, bracketed(values));
  return floats(b, values);
}

Value normalised(Value pixels, DType dtype, int64_t channels, const Preprocessing& options) {
  Builder& b = pixels.builder();
  const Value values = (pixels - per_channel(b, options.mean, 0, channels, "mean")) *
                       per_channel(b, options.scale, is_float(dtype) ? 1.0 / 255 : 1, channels, "scale");
  return b.cast(is_float(dtype) ? values : b.clamp(b.round(values), lowest_value(dtype), highest_value(dtype)), dtype);
}

}  // namespace

Prepared preprocess(Value frames, const FrameLayout& layout, const TensorType& input, const ImageAxes& axes,
                    const Preprocessing& options) {
  Builder& b = frames.builder();
  const Dim height = input.dim(axes.height);
  const Dim width = input.dim(axes.height + 1);
  if (height == 0 || width == 0) fail(Code::kInvalidArgument, "an image cannot be resized to nothing");
  if (!(options.border >= 0 && options.border <= 255))
    fail(Code::kInvalidArgument, "the border is {}, but a pixel is from 0 to 255", options.border);
  Placement rows{layout.height, 0, height};
  Placement columns{layout.width, 0, width};
  if (options.letterbox) {
    rows = letterboxed(layout.height, height, layout.width, width);
    columns = letterboxed(layout.width, width, layout.height, height);
  }

  Value pixels = b.cast(layout.read(frames, options.model_is_bgr && axes.channels == 3), DType::kF32);
  if (axes.channels == 1 && pixels.dim(3) == 3) pixels = luma(pixels);
  pixels = whole_levels((options.antialias ? resize_antialiased : resize_bilinear)(pixels, rows.size, columns.size));
  const double level = highest_value(frames.dtype()) / 255;
  pixels = b.pad(pixels, {0, rows.start, columns.start, 0},
                 {0, height - rows.start - rows.size, width - columns.start - columns.size, 0}, options.border * level);
  if (level != 1 && is_float(input.dtype)) pixels = pixels / level;
  Value values = normalised(pixels, input.dtype, axes.channels, options);
  values = b.broadcast(values, {layout.count, height, width, axes.channels});
  if (axes.channel < axes.height) values = b.to_channels_first(values);
  return {b.reshape(values, input.shape), rows, columns};
}

Value boxes_in_frame(Value boxes, const Prepared& prepared) {
  Builder& b = boxes.builder();
  const auto for_corners = [&](Dim Placement::* field) {
    const Dim& x = prepared.columns.*field;
    const Dim& y = prepared.rows.*field;
    return b.cast(b.dims({x, y, x, y}), DType::kF32);
  };
  const Value frame_size = for_corners(&Placement::frame_size);
  const Value scaled = (boxes - for_corners(&Placement::start)) * frame_size / for_corners(&Placement::size);
  return b.clamp(scaled, 0, frame_size);
}

}  // namespace temper
