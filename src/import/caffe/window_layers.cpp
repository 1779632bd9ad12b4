// Layers that move a kernel or a grid over an image, and the inner product.
#include <cmath>
#include <limits>

#include "import/caffe/layers.h"
#include "import/windows.h"

namespace temper::caffe {
namespace {

/// A field that is one value for all axes, one for each, or the pair `STEM_h` and `STEM_w`.
Ints per_axis(const Fields& fields, const std::string& name, const std::string& stem, int rank,
              std::optional<int64_t> fallback) {
  Ints values = fields.integers(name);
  if (values.size() > 1 && count_of(values) != rank) {
    fail(Code::kInvalidModel, "{} is {}, but there are {} spatial axes", name, bracketed(values), rank);
  }
  if (rank == 2 && (fields.has(stem + "_h") || fields.has(stem + "_w"))) {
    if (!values.empty()) fallback = values[0];
    return {fields.integer(stem + "_h", fallback), fields.integer(stem + "_w", fallback)};
  }
  return values.size() > 1 ? values : Ints(rank, fields.integer(name, fallback));
}

Window window_of(const Fields& fields, int rank) {
  const Shape pads = to_shape(per_axis(fields, "pad", "pad", rank, 0));
  return {per_axis(fields, "stride", "stride", rank, 1), per_axis(fields, "dilation", "dilation", rank, 1), pads, pads};
}

Value with_bias(const CaffeLayer& layer, Value y) {
  return layer.fields.flag("bias_term", true) ? y + layer.blob(1, {y.shape().back()}, BlobRole::kOffset) : y;
}

enum class Direction : bool { kForward, kTransposed };

Values convolve(const CaffeLayer& layer, Direction direction, int64_t default_groups = 1) {
  Builder& b = layer.b;
  const int axis = layer.axis("axis", 1);
  const int rank = layer.input(0).rank() - axis - 1;
  const int64_t outputs = layer.fields.count("num_output");
  const int64_t groups = layer.fields.count("group", default_groups);
  const Dim inputs = layer.input(0).dim(axis);
  if (outputs % groups != 0 || provably_not(divisible(inputs, groups))) {
    fail(Code::kInvalidModel, "group {} does not divide {} input and {} output channels", groups, inputs, outputs);
  }
  const Window window = window_of(layer.fields, rank);
  Shape shape = to_shape(per_axis(layer.fields, "kernel_size", "kernel", rank, std::nullopt));
  Value w;
  if (direction == Direction::kForward) {
    shape.insert(shape.begin(), {outputs, floor_div(inputs, groups)});
    w = layer.blob(0, shape, BlobRole::kWeights);
  } else {
    shape.insert(shape.begin(), {inputs, outputs / groups});
    w = layer.blob(0, shape, BlobRole::kWeights);
    shape[0] = floor_div(w.dim(0), groups);
    shape.insert(shape.begin(), groups);
    w = merge_axes(b.move_axis(b.reshape(w, shape), 2, 1), 0, 2);
  }
  const Op op = direction == Direction::kForward ? Op(Conv{window, groups}) : Op(ConvTranspose{window, groups});
  Values results;
  for (const Value x : layer.all_inputs()) {  // One layer may apply its filters to several bottoms.
    const Value images = b.to_channels_last(merge_axes(x, 0, axis));
    const Value y = b.to_channels_first(with_bias(layer, b.add(op, {images, b.to_channels_last(w)})));
    Shape unmerged(x.shape().begin(), x.shape().begin() + axis);
    unmerged.insert(unmerged.end(), y.shape().begin() + 1, y.shape().end());
    results.push_back(b.reshape(y, unmerged));
  }
  return results;
}

/// ConvolutionDepthwise has one group per channel, even without a `group` field.
Values convolve_depthwise(const CaffeLayer& layer) {
  return convolve(layer, Direction::kForward, layer.input(0).dim(layer.axis("axis", 1)).constant().value_or(1));
}

Values inner_product(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const int axis = layer.axis("axis", 1);
  const Value x = merge_axes(layer.input(0), axis, layer.input(0).rank());
  const int64_t outputs = layer.fields.count("num_output");
  const Value w = layer.fields.flag("transpose", false)
                      ? layer.blob(0, {x.dim(axis), outputs}, BlobRole::kWeights)
                      : b.transpose(layer.blob(0, {outputs, x.dim(axis)}, BlobRole::kWeights), {1, 0});
  return {with_bias(layer, b.matmul(x, w))};
}

/// Padded further so that sizes round up. Only where there is padding does Caffe drop a window that starts outside.
Window rounded_up(Window window, const Shape& sizes, const Ints& kernel) {
  if (window.pads_before != Shape(window.rank(), 0)) return with_ceiling(window, sizes, to_shape(kernel));
  for (int axis = 0; axis < window.rank(); ++axis) {
    window.pads_after[axis] = floor_mod(kernel[axis] - sizes[axis], window.strides[axis]);
  }
  return window;
}

/// For each window of a channels-last image, where in its plane the first maximum is.
Value places_of_maxima(Value x, const Pool& pool, Shape pooled) {
  Builder& b = x.builder();
  const auto at = Reindex::position;
  const auto source = [&](int axis) {
    return at(axis + 1) * pool.window.strides[axis] - pool.window.pads_before[axis];
  };
  pooled.insert(pooled.end(), pool.kernel.begin(), pool.kernel.end());
  const auto windows = [&](Value image, double fill) {
    const Reindex taps{pooled, {at(0), source(0) + at(4), source(1) + at(5), at(3)}};
    return merge_axes(b.add(taps, {image, b.scalar(fill, image.dtype())}), 4, 6);
  };
  const Value best = largest(windows(x, -std::numeric_limits<double>::infinity()), 4, 1).positions;
  const Value places = b.iota(x.shape(), 1) * b.dim(x.dim(2)) + b.iota(x.shape(), 2);
  return b.cast(b.squeeze(b.take_along(windows(places, -1), best, 4), {4}), DType::kF32);
}

Values pooling(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Fields& fields = layer.fields;
  const int kind = fields.choice("pool", {"MAX", "AVE", "STOCHASTIC"}, 0);
  const Value x = b.to_channels_last(layer.input(0));
  const int rank = x.rank() - 2;
  const Window declared = window_of(fields, rank);
  const bool is_global = fields.flag("global_pooling", false);
  const Ints kernel = is_global ? Ints() : per_axis(fields, "kernel_size", "kernel", rank, std::nullopt);
  const bool rounds_up = fields.choice("round_mode", {"CEIL", "FLOOR"}, 0) == 0 && fields.flag("ceil_mode", true) &&
                         !fields.flag("torch_pooling", false);
  const Window window = rounds_up && !is_global ? rounded_up(declared, spatial_sizes(x), kernel) : declared;
  const auto average = [&](Value image) {
    return is_global ? b.mean(image, axis_range(1, rank + 1)) : average_pool(image, kernel, window, declared);
  };
  if (kind == 1) return {b.to_channels_first(average(x))};
  if (kind == 2) layer.require_test_phase();
  // At test time, stochastic pooling weighs each value by itself.
  if (kind == 2) return {b.to_channels_first(average(square(x)) / (average(x) + std::numeric_limits<float>::min()))};
  if (is_global) return {b.to_channels_first(b.reduce(Combine::kMax, x, axis_range(1, rank + 1)))};
  const Pool pool{PoolKind::kMax, kernel, window};
  const Value y = b.add(pool, {x});
  if (layer.output_count < 2 || rank != 2) return {b.to_channels_first(y)};
  return {b.to_channels_first(y), b.to_channels_first(places_of_maxima(x, pool, y.shape()))};
}

Values local_response(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Value x = b.to_channels_last(layer.input(0, 4));
  const int64_t size = layer.fields.count("local_size", 5);
  const double alpha = layer.fields.real("alpha", 1);
  const double beta = layer.fields.real("beta", 0.75);
  const double k = layer.fields.real("k", 1);
  if (size % 2 == 0) fail(Code::kInvalidModel, "local_size must be odd, but is {}", size);
  if (layer.fields.choice("norm_region", {"ACROSS_CHANNELS", "WITHIN_CHANNEL"}, 0) == 0) {
    return {b.to_channels_first(local_response_norm(x, 3, size, k, alpha / static_cast<double>(size), beta))};
  }
  const Shape pads(2, size / 2);
  const Value power = b.add(Pool{PoolKind::kAverage, {size, size}, {{1, 1}, {1, 1}, pads, pads}}, {square(x)});
  return {b.to_channels_first(x * b.pow(1 + alpha * power, -beta))};
}

/// DeepLab's Interp layer.
Values interpolate(const CaffeLayer& layer) {
  const Fields& fields = layer.fields;
  const Dim before = fields.integer("pad_beg", 0);
  const Dim after = fields.integer("pad_end", 0);
  Value x = layer.b.pad(layer.b.to_channels_last(layer.input(0, 4)), {0, before, before, 0}, {0, after, after, 0}, 0);
  for (const auto& [axis, field] : {std::pair(1, "height"), {2, "width"}}) {
    Dim size = fields.integer(field, 0);
    if (fields.has("shrink_factor") || fields.has("zoom_factor")) {
      size = floor_div(x.dim(axis) - 1, fields.count("shrink_factor", 1)) * fields.count("zoom_factor", 1) + 1;
    } else if (size == 0) {
      size = layer.input(1, 4).dim(axis + 1);
    }
    x = resize_sampled_linear(x, axis, size, Sampling::kCorners);
  }
  return {layer.b.to_channels_first(x)};
}

/// With one bottom it repeats pixels, as in ports of Darknet. With two it undoes a max pooling, as in SegNet.
Values upsample(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0, 4);
  const auto size = [&](int axis, const std::string& suffix) {
    const int64_t scale = layer.fields.count("scale" + suffix, layer.fields.count("scale", 2));
    const Dim scaled = x.dim(axis) * scale - static_cast<int64_t>(layer.fields.flag("pad_out" + suffix, false));
    return layer.fields.has("upsample" + suffix) ? layer.fields.count("upsample" + suffix) : scaled;
  };
  const Dim height = size(2, "_h");
  const Dim width = size(3, "_w");
  if (layer.input_count() == 1) {
    const Value tall = resize_nearest(b.to_channels_last(x), 1, height, Sampling::kScaled);
    return {b.to_channels_first(resize_nearest(tall, 2, width, Sampling::kScaled))};
  }
  const Value planes =
      b.add(Scatter{{0, 1, kIndexed}}, {b.full({x.dim(0), x.dim(1), height * width}, 0, x.dtype()), merge_axes(x, 2, 4),
                                        b.cast(merge_axes(layer.input(1, 4), 2, 4), DType::kI32)});
  return {b.reshape(planes, {x.dim(0), x.dim(1), height, width})};
}

}  // namespace

LayerTypes window_layers() {
  const LayerType forward{[](const CaffeLayer& layer) { return convolve(layer, Direction::kForward); }, kLearnt};
  return {
      {"Convolution", forward},
      {"ConvolutionDepthwise", {convolve_depthwise, kLearnt}},
      {"DepthwiseConvolution", forward},
      {"Deconvolution", {[](const CaffeLayer& layer) { return convolve(layer, Direction::kTransposed); }, kLearnt}},
      {"InnerProduct", {inner_product, kLearnt}},
      {"Interp", {interpolate}},
      {"LRN", {local_response}},
      {"Pooling", {pooling}},
      {"Upsample", {upsample}},
  };
}

}  // namespace temper::caffe
