// Operators that sample an image at coordinates that are computed at run time.
#include "import/onnx/operators/sampling.h"

#include "import/detection/regions.h"
#include "import/onnx/operators.h"
#include "import/onnx/operators/convolutions.h"
#include "import/onnx/operators/interpolation.h"
#include "import/onnx/operators/roi_align.h"

namespace temper::onnx {
namespace {

/// Folds `place` into [low, high] as between two mirrors.
Value reflect(Builder& b, Value place, Value low, Value high) {
  const Value span = high - low;
  const Value phase = b.map(ScalarOp::kRem, b.abs(place - low), span * 2);
  return b.select(b.less(0, span), low + b.min(phase, span * 2 - phase), low);
}

/// `coordinate` runs from -1 to 1 across the axis.
Taps grid_taps(Builder& b, const GridRule& rule, Value coordinate, const Dim& size) {
  using enum GridRule::Mode;
  using enum GridRule::Padding;
  const auto [mode, padding, align_corners] = rule;
  const double margin = align_corners ? 0 : 0.5;
  const Value last = size_as(b, size - 1, coordinate.dtype());
  const Value low = b.scalar(-margin, last.dtype());
  Value place = margin == 0 ? (coordinate + 1) / 2 * last : ((coordinate + 1) * (last + 1) - 1) / 2;
  // Cubic sampling applies the padding mode to each tap, and other modes apply it to the coordinate itself.
  if (padding != kZeros && mode != kCubic) {
    place = b.clamp(padding == kBorder ? place : reflect(b, place, low, last + margin), 0, last);
  }
  Taps taps = mode == kNearest ? Taps{{b.cast(b.round(place), DType::kI64)}}
              : mode == kCubic ? cubic_taps(b, place, -0.75)
                               : linear_taps(b, place);
  if (padding == kReflection && mode == kCubic) {
    for (Tap& tap : taps)
      tap.index = b.cast(reflect(b, b.cast(tap.index, last.dtype()), low, last + margin), DType::kI64);
  }
  return padding == kZeros ? only_inside(b, taps, size) : taps;
}

Value grid_sample(Builder& b, const Call& node) {
  using enum GridRule::Mode;
  using enum GridRule::Padding;
  const std::string_view mode = node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  GridRule rule{.align_corners = node.flag("align_corners")};
  if (!mode.ends_with("linear")) rule.mode = mode == "nearest" ? kNearest : kCubic;
  if (padding != "zeros") rule.padding = padding == "border" ? kBorder : kReflection;
  return sample_grid(b, node.input(0), node.input(1), rule);
}

Value affine_grid(Builder& b, const Call& node) {
  const Value theta = b.at_least_f32(node.input(0));
  const Shape size = read_dims(b, node.input(1));
  const int rank = count_of(size);
  if (rank < 3) fail(Code::kInvalidModel, "the size has {} values, but needs a batch, channels and an image", rank);
  const int spatial = rank - 2;
  const Value columns = b.reshape(theta, joined(joined({theta.dim(0)}, Shape(spatial, 1)), {spatial, spatial + 1}));
  Value grid = pick(columns, rank, spatial);
  for (int axis = 0; axis < spatial; ++axis) {
    const Value position = b.cast(b.arange(size[axis + 2], axis + 1, rank), theta.dtype());
    const Value count = size_as(b, size[axis + 2], theta.dtype());
    const Value coordinate =
        node.flag("align_corners") ? position * 2 / b.max(count - 1, 1) - 1 : (position * 2 + 1) / count - 1;
    grid = grid + coordinate * pick(columns, rank, spatial - 1 - axis);
  }
  return b.cast(grid, node.input(0).dtype());
}

Value max_roi_pool(Builder& b, const Call& node) {
  require_rank(node.input(0), 4, "the input");
  require_rank(node.input(1), 2, "the tensor of regions");
  const Values columns = split_by_sizes(b, b.cast(node.input(1), DType::kF32), 1, {1, 4});
  const Ints bins = node.ints("pooled_shape", 2, {});
  return pool_regions(node.input(0), as_i64(flatten(columns[0])), columns[1], bins[0], bins[1],
                      node.real("spatial_scale", 1));
}

Value deformable_convolution(Builder& b, const Call& node) {
  const Shape kernel = kernel_of(b, node, node.input(0), node.input(1));
  return convolve_deformably(
      b, {node.input(0), node.input(1), node.input(2), node.optional_input(3), node.optional_input(4),
          explicit_window(node, count_of(kernel)), node.positive("group", 1), node.positive("offset_group", 1)});
}

}  // namespace

Value sample_grid(Builder& b, Value x, Value grid, const GridRule& rule) {
  grid = b.at_least_f32(grid);
  const int rank = x.rank();
  require_rank(x, 3, INT32_MAX, "the input");
  require_rank(grid, rank, "the grid");
  b.require_equal(grid.dim(0), x.dim(0), "there are {} grids, but {} images");
  b.require_equal(grid.dim(rank - 1), rank - 2, "the grid has {} coordinates, but the image has {} axes");
  std::vector<Taps> taps;
  for (int axis = 2; axis < rank; ++axis)
    taps.push_back(grid_taps(b, rule, b.slice(grid, rank - 1, rank - 1 - axis, 1), x.dim(axis)));
  const Value images = b.to_channels_last(is_float(x.dtype()) ? b.at_least_f32(x) : b.cast(x, DType::kF64));
  const Shape shape = joined(sizes_between(grid.shape(), 0, rank - 1), {x.dim(1)});
  return b.to_channels_first(b.cast(interpolate(b, images, b.arange(grid.dim(0), 0, rank), taps, shape), x.dtype()));
}

Value convolve_deformably(Builder& b, const DeformableConv& conv) {
  const Value x = conv.x;
  const Value weights = conv.weights;
  const Window& window = conv.window;
  const Shape kernel = sizes_between(weights.shape(), 2, weights.rank());
  const int spatial = x.rank() - 2;
  Shape output;
  for (int axis = 0; axis < spatial; ++axis) output.push_back(window.output_size(axis, x.dim(axis + 2), kernel[axis]));

  // Each offset group is an image of its own. Samples are [image, kernel..., output..., channel].
  const Dim groups = conv.offset_groups;
  const Dim images = x.dim(0) * groups;
  const Dim channels = floor_div(x.dim(1), groups);
  const Shape places = joined(joined({images}, kernel), joined(output, {1}));
  const int rank = count_of(places);
  const Value offsets =
      b.reshape(b.at_least_f32(conv.offsets), {images, element_count(kernel), spatial, element_count(output)});
  std::vector<Taps> taps;
  for (int axis = 0; axis < spatial; ++axis) {
    const Value regular = b.arange(kernel[axis], 1 + axis, rank) * b.dim(window.dilations[axis]) +
                          b.arange(output[axis], 1 + spatial + axis, rank) * b.dim(window.strides[axis]) -
                          b.dim(window.pads_before[axis]);
    const Value place = b.reshape(pick(offsets, 2, axis), places) + b.cast(regular, offsets.dtype());
    taps.push_back(only_inside(b, linear_taps(b, place), x.dim(axis + 2)));
  }
  const Value grouped =
      b.to_channels_last(b.reshape(x, joined({images, channels}, sizes_between(x.shape(), 2, x.rank()))));
  Value samples =
      interpolate(b, grouped, b.arange(images, 0, rank), taps, joined(sizes_between(places, 0, rank - 1), {channels}));
  if (conv.mask) samples = samples * b.reshape(conv.mask, places);

  // What is left is a pointwise convolution over every channel and tap. Channels stay last, as they were sampled,
  // unless the convolution's groups need them outermost.
  const bool keeps_channels_last = conv.groups == 1;
  samples = b.transpose(b.reshape(samples, {x.dim(0), groups, element_count(kernel), element_count(output), channels}),
                        keeps_channels_last ? Axes{0, 3, 1, 2, 4} : Axes{0, 3, 1, 4, 2});
  const Value ordered =
      keeps_channels_last
          ? b.move_axis(b.reshape(weights, {weights.dim(0), groups, channels, element_count(kernel)}), 2, 3)
          : weights;
  const Value columns = b.reshape(samples, joined(joined({x.dim(0)}, output), {x.dim(1) * element_count(kernel)}));
  const Value filters =
      b.reshape(ordered, joined(joined({weights.dim(0)}, Shape(spatial, 1)), {weights.dim(1) * element_count(kernel)}));
  const Value result = b.add(Conv{Window::plain(spatial), conv.groups}, {columns, filters});
  return b.to_channels_first(conv.bias ? result + conv.bias : result);
}

Operators sampling_operators() {
  return {{"AffineGrid", affine_grid},
          {"DeformConv", deformable_convolution},
          {"GridSample", grid_sample},
          {"MaxRoiPool", max_roi_pool},
          {"RoiAlign", roi_align}};
}

}  // namespace temper::onnx
