// Convolution, pooling, normalisation and resizing.
#include "import/tensorflow/operators.h"
#include "import/windows.h"

namespace temper::tensorflow {
namespace {

/// Reads a layer's image and its lists as if `data_format` were channels-last.
class ImageLayer {
 public:
  explicit ImageLayer(const Layer& layer, int input = 0) : layer_(layer), is_channels_first_(is_channels_first(layer)) {
    const Value x = layer.input(input);
    if (x.rank() < 3) fail(Code::kInvalidModel, "input {} must be an image, but is {}", input, x.type());
    image_ = is_channels_first_ ? layer.b.to_channels_last(x) : x;
  }

  Value image() const { return image_; }
  Values result(Value y) const { return {is_channels_first_ ? layer_.b.to_channels_first(y) : y}; }

  /// From a list with an entry for every axis.
  template <class T>
  std::vector<T> spatial(const std::vector<T>& list, std::string_view name) const {
    if (count_of(list) != image_.rank()) {
      fail(Code::kInvalidModel, "{} is {}, but the image has {} axes", name, bracketed(list), image_.rank());
    }
    const auto first = list.begin() + (is_channels_first_ ? 2 : 1);
    return {first, first + (image_.rank() - 2)};
  }

  Ints spatial_field(const std::string& name) const {
    return spatial_steps(layer_.fields.integers(name, Ints(image_.rank(), 1)), name);
  }

  /// From a list that must have 1 for the batch and the channels.
  Ints spatial_steps(const Ints& whole, std::string_view name) const {
    Ints part = spatial(whole, name);
    if (whole.front() != 1 || (is_channels_first_ ? whole[1] : whole.back()) != 1)
      fail(Code::kUnsupported, "{} is {}, which steps or pools over images or channels", name, bracketed(whole));
    return part;
  }

  /// Padded as the layer says, for a kernel that moves over an image of these `sizes`.
  Window window(const Shape& sizes, const Shape& kernel, const Ints& strides) const {
    Window window = Window::plain(image_.rank() - 2);
    window.strides = strides;
    window.dilations = spatial_field("dilations");
    if (kernel.size() != sizes.size()) {
      fail(Code::kInvalidModel, "a kernel of {} does not suit an image of {}", bracketed(kernel), bracketed(sizes));
    }
    const int padding = layer_.fields.choice("padding", {"VALID", "SAME", "EXPLICIT"});
    if (padding == 0) return window;
    if (padding == 1) return with_same_padding(window, sizes, kernel, OddPad::kAfter);
    const Ints amounts = layer_.fields.integers("explicit_paddings");
    Shape before;
    Shape after;
    for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? before : after).emplace_back(amounts[i]);
    window.pads_before = spatial(before, "explicit_paddings");
    window.pads_after = spatial(after, "explicit_paddings");
    return window;
  }

  /// `w` is [out, kernel..., in], and `channels` is how many the image must have.
  Values convolve(Value w, const Dim& channels) const {
    const int64_t groups = std::max<int64_t>(floor_div(channels, w.shape().back()).constant().value_or(1), 1);
    const Conv conv{window(spatial_sizes(image_), spatial_sizes(w), spatial_field("strides")), groups};
    return result(layer_.b.add(conv, {image_, w}));
  }

 private:
  const Layer& layer_;
  bool is_channels_first_;
  Value image_;
};

Values convolution(const Layer& layer) {
  const ImageLayer view(layer);
  const int rank = view.image().rank();
  return view.convolve(layer.b.move_axis(layer.input(1, rank), rank - 1, 0), view.image().dim(rank - 1));
}

Values depthwise_convolution(const Layer& layer) {
  Builder& b = layer.b;
  const Value w = b.unsqueeze(b.move_axis(merge_axes(layer.input(1, 4), 2, 4), 2, 0), {3});
  return ImageLayer(layer).convolve(w, layer.input(1).dim(2));
}

/// The gradient of a convolution of an image whose sizes are the first input.
Values transposed_convolution(const Layer& layer) {
  const ImageLayer view(layer, 2);
  const Value x = view.image();
  const int last = x.rank() - 1;
  Value w = layer.b.move_axis(layer.input(1, x.rank()), last - 1, 0);
  Shape sizes = layer.b.to_dims(layer.input(0));
  int64_t groups = 1;
  if (count_of(sizes) != x.rank() - 2) {
    const Shape whole = std::exchange(sizes, view.spatial(sizes, "the output's shape"));
    const Dim& channels = is_channels_first(layer) ? whole[1] : whole.back();
    groups = std::max<int64_t>(floor_div(channels, w.dim(0)).constant().value_or(1), 1);
    layer.b.require_equal(channels, w.dim(0) * groups, "the output is to have {} channels, but the filters give {}");
  }
  Shape grouped = w.shape();
  grouped.back() = floor_div(grouped.back(), groups);
  grouped.insert(grouped.end() - 1, groups);
  w = merge_axes(layer.b.move_axis(layer.b.reshape(w, grouped), last, 0), 0, 2);
  const Shape kernel = spatial_sizes(w);
  const Window window =
      cropped_to(view.window(sizes, kernel, view.spatial_field("strides")), spatial_sizes(x), kernel, sizes);
  return view.result(layer.b.add(ConvTranspose{window, groups}, {x, w}));
}

LayerFunction pooling(PoolKind kind) {
  return [kind](const Layer& layer) {
    const ImageLayer view(layer);
    const Value x = view.image();
    const auto list = [&](int input, const std::string& name) {  // MaxPoolV2 has them as inputs.
      return view.spatial_steps(layer.input_count() > 1 ? layer.constant_ints(input) : layer.fields.integers(name),
                                name);
    };
    const Ints kernel = list(1, "ksize");
    const Window window = view.window(spatial_sizes(x), to_shape(kernel), list(2, "strides"));
    return view.result(kind == PoolKind::kMax ? layer.b.add(Pool{kind, kernel, window}, {x})
                                              : average_pool(x, kernel, window, Window::plain(window.rank())));
  };
}

Values batch_norm(const Layer& layer) {
  Builder& b = layer.b;
  const ImageLayer view(layer);
  const Value x = b.at_least_f32(view.image());
  const auto vector = [&](int index) { return b.cast(layer.input(index, 1), x.dtype()); };
  const auto [mean, variance] = layer.fields.flag("is_training", true) ? moments(x, axis_range(0, x.rank() - 1))
                                                                       : std::pair(vector(3), vector(4));
  const Value scale = vector(1) * b.rsqrt(variance + layer.fields.real("epsilon", 1e-4));
  return view.result(b.cast((x - mean) * scale + vector(2), view.image().dtype()));
}

Values global_batch_norm(const Layer& layer) {
  Value scale = layer.b.rsqrt(layer.input(2, 1) + layer.fields.real("variance_epsilon"));
  if (layer.fields.flag("scale_after_normalization", false)) scale = scale * layer.input(4, 1);
  return {(layer.input(0) - layer.input(1, 1)) * scale + layer.input(3, 1)};
}

Values local_response(const Layer& layer) {
  const Fields& fields = layer.fields;
  return {local_response_norm(layer.input(0, 4), 3, checked_add(checked_mul(2, fields.integer("depth_radius", 5)), 1),
                              fields.real("bias", 1), fields.real("alpha", 1), fields.real("beta", 0.5))};
}

Value resized(const Layer& layer, Value x, decltype(resize_sampled_linear) resize, const std::string& corners_field) {
  const std::vector<Dim> sizes = layer.sizes(1, 2);
  Sampling sampling = layer.fields.flag("half_pixel_centers", false) ? Sampling::kHalfPixel : Sampling::kScaled;
  if (layer.fields.flag(corners_field, false)) sampling = Sampling::kCorners;
  return resize(resize(x, 2, sizes[1], sampling), 1, sizes[0], sampling);
}

Values resize_bilinearly(const Layer& layer) {
  return {resized(layer, layer.b.cast(layer.input(0, 4), DType::kF32), resize_sampled_linear, "align_corners")};
}

Values resize_to_nearest(const Layer& layer) {
  return {resized(layer, layer.input(0, 4), resize_nearest, "align_corners")};
}

/// [boxes, count]: evenly spaced places on an axis of that `size`, between ends [boxes, 1] that run from 0 to 1.
Value places_between(Value first, Value last, const Dim& count, const Dim& size) {
  Builder& b = first.builder();
  const auto real = [&](const Dim& value) { return b.cast(b.dim(value), DType::kF32); };
  const Value spread = first * real(size - 1) + b.cast(b.arange(count), DType::kF32) *
                                                    ((last - first) * real(size - 1) / real(max(count - 1, 1)));
  return b.select(b.equal(b.dim(count), 1), (first + last) * 0.5 * real(size - 1), spread);
}

Values crop_and_resize(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = b.cast(layer.input(0, 4), DType::kF32);
  const Values ends = split(layer.input(1, 2), 1, {1, 1, 1, 1});
  const std::vector<Dim> sizes = layer.sizes(3, 2);
  const Value rows = b.unsqueeze(places_between(ends[0], ends[2], sizes[0], x.dim(1)), {2, 3});
  const Value columns = b.unsqueeze(places_between(ends[1], ends[3], sizes[1], x.dim(2)), {1, 3});
  const auto pixel = [&](Value row, Value column) {
    const Gather gather{{ends[0].dim(0), sizes[0], sizes[1], x.dim(3)}, {kIndexed, kIndexed, kIndexed, 3}};
    return b.add(gather,
                 {x, b.along_axis(layer.input(2, 1), 0, 4), b.cast(row, DType::kI32), b.cast(column, DType::kI32)});
  };
  const auto blend = [&](Value place, const std::function<Value(Value)>& at) {
    const Value low = at(b.floor(place));
    return low + (at(b.ceil(place)) - low) * (place - b.floor(place));
  };
  const auto along_row = [&](Value row) { return blend(columns, [&](Value column) { return pixel(row, column); }); };
  const bool is_nearest = layer.fields.choice("method", {"bilinear", "nearest"}, 0) == 1;
  const auto is_inside = [&](Value place, int axis) {
    return b.less_equal(0, place) & b.less_equal(place, b.cast(b.dim(x.dim(axis) - 1), DType::kF32));
  };
  return {b.select(is_inside(rows, 1) & is_inside(columns, 2),
                   is_nearest ? pixel(rows + 0.5, columns + 0.5) : blend(rows, along_row),
                   layer.fields.real("extrapolation_value", 0))};
}

/// TensorFlow's tool for optimising graphs fuses a convolution with the mirrored padding, and any resizing, before it.
Values fused_convolution(const Layer& layer) {
  const bool resizes = layer.input_count() > 3;
  const Value x =
      resizes ? resized(layer, layer.input(0, 4), resize_sampled_linear, "resize_align_corners") : layer.input(0, 4);
  const Values padded =
      find_operator("MirrorPad")({layer.b, layer.name, {x, layer.input(resizes ? 2 : 1)}, layer.fields});
  return convolution({layer.b, layer.name, {padded[0], layer.input(resizes ? 3 : 2)}, layer.fields});
}

Values depth_to_space(const Layer& layer) {
  const ImageLayer view(layer);
  const Value x = view.image();
  const int64_t block = layer.fields.count("block_size");
  const Value cut = reshape_inferring(x, {x.dim(0), x.dim(1), x.dim(2), block, block, -1});
  return view.result(merge_axes(merge_axes(layer.b.move_axis(cut, 3, 2), 3, 5), 1, 3));
}

Values space_to_depth(const Layer& layer) {
  const ImageLayer view(layer);
  const Value x = view.image();
  const int64_t block = layer.fields.count("block_size");
  const Value cut =
      layer.b.reshape(x, {x.dim(0), floor_div(x.dim(1), block), block, floor_div(x.dim(2), block), block, x.dim(3)});
  return view.result(merge_axes(layer.b.move_axis(cut, 2, 3), 3, 6));
}

}  // namespace

bool is_channels_first(const Layer& layer) {
  const std::string format = layer.fields.word("data_format", "NHWC");
  if (format == "NCHW" || format == "NCDHW") return true;
  if (format != "NHWC" && format != "NDHWC") fail(Code::kUnsupported, "data_format {} is not supported", quote(format));
  return false;
}

LayerTable image_operators() {
  return {
      {"AvgPool", pooling(PoolKind::kAverage)},
      {"AvgPool3D", pooling(PoolKind::kAverage)},
      {"BatchNormWithGlobalNormalization", global_batch_norm},
      {"Conv2D", convolution},
      {"Conv2DBackpropInput", transposed_convolution},
      {"Conv3D", convolution},
      {"Conv3DBackpropInputV2", transposed_convolution},
      {"CropAndResize", crop_and_resize},
      {"DepthToSpace", depth_to_space},
      {"DepthwiseConv2dNative", depthwise_convolution},
      {"FusedBatchNorm", batch_norm},
      {"FusedBatchNormV2", batch_norm},
      {"FusedBatchNormV3", batch_norm},
      {"FusedPadConv2D", fused_convolution},
      {"FusedResizeAndPadConv2D", fused_convolution},
      {"LRN", local_response},
      {"MaxPool", pooling(PoolKind::kMax)},
      {"MaxPool3D", pooling(PoolKind::kMax)},
      {"MaxPoolV2", pooling(PoolKind::kMax)},
      {"ResizeBilinear", resize_bilinearly},
      {"ResizeNearestNeighbor", resize_to_nearest},
      {"SpaceToDepth", space_to_depth},
  };
}

}  // namespace temper::tensorflow
