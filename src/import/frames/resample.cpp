#include "import/frames/resample.h"

#include "import/linear_resize.h"

namespace temper {
namespace {

constexpr int kRows = 1;
constexpr int kColumns = 2;

Value real(Builder& b, const Dim& number) { return b.cast(b.dim(number), DType::kF32); }

/// `formula`, which lies in [0, end), at each position of `shape`.
Value tabulate(Builder& b, const Shape& shape, const Dim& formula, const Dim& end) {
  return b.cast(b.add(Reindex{shape, {formula}}, {b.arange(end)}), DType::kF32);
}

/// The shape of a tensor that varies only along `axis` of an image.
Shape along(int axis, const Dim& size) {
  Shape shape(4, 1);
  shape[axis] = size;
  return shape;
}

LinearAxis exact_linear_axis(Value images, int axis, const Dim& size) {
  Builder& b = images.builder();
  const Dim source = images.dim(axis);
  // The new pixel's centre, measured from the centre of source pixel -1, in units of which `unit` make one source
  // pixel.
  const Dim unit = 2 * size;
  const Dim centre = (2 * Reindex::position(axis) + 1) * source + size;
  const Dim second = floor_div(centre, unit);
  return {axis,
          size,
          {max(second - 1, 0), min(second, source - 1)},
          tabulate(b, along(axis, size), floor_mod(centre, unit), unit) * (1 / real(b, unit))};
}

Value filter_axis(Value images, int axis, const Dim& size) {
  Builder& b = images.builder();
  const Dim source = images.dim(axis);
  if (source == size) return images;
  // A source pixel is `2 * size` long here, and a new one `2 * source`. The taps are a fifth axis.
  const Dim radius = 2 * max(source, size);
  const Dim centre = (2 * Reindex::position(axis) + 1) * source;
  const Dim taps = ceil_div(radius, size);
  const Dim tap = floor_div(centre - radius + size, 2 * size) + Reindex::position(4);
  const Dim distance = (2 * tap + 1) * size - centre;

  Shape weights_shape = along(axis, size);
  weights_shape.push_back(taps);
  const Dim is_inside = clamp(min(tap + 1, source - tap), 0, 1);
  const Value weights =
      tabulate(b, weights_shape, clamp(radius - max(distance, -distance), 0, radius * is_inside), radius + 1);

  Reindex windows{images.shape(), {}};
  for (int each = 0; each < 4; ++each) windows.index.push_back(Reindex::position(each));
  windows.index[axis] = clamp(tap, 0, source - 1);
  windows.shape[axis] = size;
  windows.shape.push_back(taps);
  return b.sum(b.add(windows, {images}) * (weights / b.sum(weights, {4})), {4}, KeepDims::kNo);
}

}  // namespace

Value resize_bilinear(Value images, const Dim& height, const Dim& width) {
  std::vector<LinearAxis> axes;
  for (const auto& [axis, size] : {std::pair(kRows, height), std::pair(kColumns, width)})
    if (images.dim(axis) != size) axes.push_back(exact_linear_axis(images, axis, size));
  return resize_linear(images, axes);
}

// Rows come first, since that pass reads all the pixels, and can read them in order.
Value resize_antialiased(Value images, const Dim& height, const Dim& width) {
  return filter_axis(filter_axis(images, kRows, height), kColumns, width);
}

}  // namespace temper
