#include <algorithm>

#include "import/tensorflow/operators.h"
#include "import/uff/uff.h"
#include "import/windows.h"

namespace temper::uff {
namespace {

/// The order that makes an input [batch, spatial..., channels], or weights [out, spatial..., in]. A layout gives each
/// axis its place in [batch, channels, spatial...].
Axes channels_last_order(const Layer& layer, int input, int rank, const Ints& fallback) {
  const Ints layout = layer.fields.integers(text("order{}", input), fallback);
  Ints places;
  for (const int64_t place : layout) {
    if (place != kOtherSpatialAxes) {
      places.push_back(place);
    } else if (!places.empty()) {
      places.pop_back();
      for (int spatial = 2; spatial < rank; ++spatial) places.push_back(spatial);
    }
  }
  Axes order;
  for (int axis = 0; axis < rank; ++axis) {
    const int wanted = axis == 0 ? 0 : axis == rank - 1 ? 1 : axis + 1;
    order.push_back(static_cast<int>(std::find(places.begin(), places.end(), wanted) - places.begin()));
  }
  if (rank < 2 || count_of(places) != rank || std::count(order.begin(), order.end(), rank) > 0) {
    fail(Code::kInvalidModel, "layout {} does not suit input {}, which has {} axes", bracketed(layout), input, rank);
  }
  return order;
}

struct Image {
  Axes order;
  Value x;  ///< Channels-last.

  explicit Image(const Layer& layer)
      : order(channels_last_order(layer, 0, layer.input(0).rank(), {0, 2, kOtherSpatialAxes, 1})),
        x(layer.b.transpose(layer.input(0), order)) {}

  Values result(Value y) const { return {y.builder().transpose(y, inverse_order(order))}; }
};

Value filters(const Layer& layer) {
  const Value w = layer.b.cast(layer.input(1, layer.input(0).rank()), layer.input(0).dtype());
  return layer.b.transpose(w, channels_last_order(layer, 1, w.rank(), {2, kOtherSpatialAxes, 1, 0}));
}

Ints per_axis(const Layer& layer, const std::string& name, int rank, int64_t fallback) {
  Ints values = layer.fields.integers(name);
  if (values.empty()) values.assign(rank, fallback);
  if (count_of(values) != rank)
    fail(Code::kInvalidModel, "{} is {}, but there are {} spatial axes", name, bracketed(values), rank);
  return values;
}

/// With only the padding that is given as numbers.
Window explicit_window(const Layer& layer, int rank) {
  const Shape pads = to_shape(per_axis(layer, "padding", rank, 0));
  return {per_axis(layer, "strides", rank, 1), per_axis(layer, "dilation", rank, 1), pads, pads};
}

Window window_of(const Layer& layer, Shape sizes, const Shape& kernel) {
  const Window given = explicit_window(layer, count_of(sizes));
  if (layer.fields.choice("implicit_padding", {"valid", "same"}, 0) == 0) return given;
  for (int axis = 0; axis < given.rank(); ++axis) sizes[axis] += 2 * given.pads_before[axis];
  Window window = with_same_padding(given, sizes, kernel, OddPad::kAfter);
  for (int axis = 0; axis < given.rank(); ++axis) {
    window.pads_before[axis] += given.pads_before[axis];
    window.pads_after[axis] += given.pads_after[axis];
  }
  return window;
}

Values convolution(const Layer& layer) {
  Builder& b = layer.b;
  const Image image(layer);
  Value w = filters(layer);
  const int last = w.rank() - 1;
  const int64_t groups = layer.fields.count("number_groups", 1);
  // The filters of a depthwise convolution keep TensorFlow's shape, in which every channel has a multiplier.
  if (groups > 1 && w.dim(last) == groups && image.x.dim(last) == groups) {
    w = b.unsqueeze(merge_axes(b.move_axis(w, last, 0), 0, 2), {last});
  }
  return image.result(b.add(Conv{window_of(layer, spatial_sizes(image.x), spatial_sizes(w)), groups}, {image.x, w}));
}

Values transposed_convolution(const Layer& layer) {
  const Image image(layer);
  const Value w = filters(layer);
  const Shape shape = permute(layer.sizes(2, w.rank()), image.order);
  const Shape sizes(shape.begin() + 1, shape.end() - 1);
  const Window window =
      cropped_to(window_of(layer, sizes, spatial_sizes(w)), spatial_sizes(image.x), spatial_sizes(w), sizes);
  return image.result(layer.b.add(ConvTranspose{window, layer.fields.count("number_groups", 1)}, {image.x, w}));
}

Values pool(const Layer& layer) {
  const Image image(layer);
  const int rank = image.x.rank() - 2;
  const Ints kernel = per_axis(layer, "kernel", rank, 1);
  const Window window = window_of(layer, spatial_sizes(image.x), to_shape(kernel));
  if (layer.fields.choice("func", {"max", "avg"}) == 0) {
    return image.result(layer.b.add(Pool{PoolKind::kMax, kernel, window}, {image.x}));
  }
  return image.result(average_pool(image.x, kernel, window, explicit_window(layer, rank)));
}

Values fully_connected(const Layer& layer) {
  Builder& b = layer.b;
  const Value x =
      b.transpose(merge_axes(layer.input(0), 1, layer.input(0).rank()), channels_last_order(layer, 0, 2, {0, 1}));
  const Value w = b.transpose(b.cast(layer.input(1, 2), x.dtype()), channels_last_order(layer, 1, 2, {1, 0}));
  return {b.add(MatMul{}, {x, w})};
}

Values batch_norm(const Layer& layer) {
  const Image image(layer);
  const auto vector = [&](int index) { return reshape_inferring(layer.input(index), {-1}); };
  const Value scale = vector(1) * layer.b.rsqrt(vector(4) + layer.fields.real("epsilon", 1e-4));
  return image.result((image.x - vector(3)) * scale + vector(2));
}

Values local_response(const Layer& layer) {
  const Fields& fields = layer.fields;
  const Image image(layer);
  const int64_t size = checked_add(checked_mul(2, fields.integer("window_size")), 1);
  return image.result(local_response_norm(image.x, image.x.rank() - 1, size, fields.real("k", 1),
                                          fields.real("alpha", 1), fields.real("beta", 0.5)));
}

/// The converter writes axis 0 for TensorFlow's softmax, which is over the last.
Values softmax(const Layer& layer) {
  const int64_t axis = layer.fields.integer("axis", 0);
  return {layer.b.add(Softmax{resolve_axis(axis == 0 ? -1 : axis, layer.input(0).rank())}, {layer.input(0)})};
}

/// Runs a TensorFlow operator, giving it what UFF has as a field as one more input.
Values as_tensorflow(const Layer& layer, std::string_view name, const Fields& fields,
                     const char* last_input = nullptr) {
  Layer same = layer.with_fields(fields);
  if (last_input != nullptr) same.inputs.push_back(layer.b.ints(layer.fields.integers(last_input, {0})));
  return tensorflow::find_operator(name)(same);
}

LayerFunction renamed(const char* name, const char* last_input = nullptr) {
  return [=](const Layer& layer) { return as_tensorflow(layer, name, layer.fields, last_input); };
}

/// TensorFlow's name for the field `func`, which must be one of `known`.
std::string function_name(const Layer& layer, const Words& known) {
  std::string name = known[layer.fields.choice("func", known)];
  name[0] = static_cast<char>(name[0] - 'a' + 'A');
  return name;
}

Values activation(const Layer& layer) {
  const Words known = {"relu", "relu6", "sigmoid", "tanh", "elu", "selu", "softsign", "softplus"};
  return as_tensorflow(layer, function_name(layer, known), {});
}

Values unary(const Layer& layer) {
  const Words known = {"neg", "exp",  "log",  "abs",  "sqrt", "rsqrt", "square", "ceil",  "floor", "sin",  "cos",
                       "tan", "sinh", "cosh", "tanh", "asin", "acos",  "atan",   "asinh", "acosh", "atanh"};
  return as_tensorflow(layer, function_name(layer, known), {});
}

Values binary(const Layer& layer) {
  const std::string name = function_name(layer, {"add", "sub", "mul", "div", "min", "max", "pow"});
  return as_tensorflow(layer, name == "Min" || name == "Max" ? name + "imum" : name, {});
}

/// Files without `keepdims` are from when TensorRT always kept them.
Values reduce(const Layer& layer) {
  Fields fields;
  fields.set("keep_dims", Ints{layer.fields.integer("keepdims", 1)});
  return as_tensorflow(layer, function_name(layer, {"sum", "prod", "max", "min", "mean"}), fields, "axes");
}

Values squeeze(const Layer& layer) {
  Fields fields;
  fields.set("squeeze_dims", layer.fields.integers("axes"));
  return as_tensorflow(layer, "Squeeze", fields);
}

}  // namespace

const LayerTable& operators() {
  static const LayerTable kOperators = {
      {"Activation", activation},
      {"ArgMax", renamed("ArgMax", "axis")},
      {"ArgMin", renamed("ArgMin", "axis")},
      {"BatchNorm", batch_norm},
      {"Binary", binary},
      {"Concat", renamed("ConcatV2", "axis")},
      {"Conv", convolution},
      {"ConvTranspose", transposed_convolution},
      {"ExpandDims", renamed("ExpandDims", "axis")},
      {"Flatten", unary_layer([](Value x) { return merge_axes(x, 1, x.rank()); })},
      {"FullyConnected", fully_connected},
      {"Gather", renamed("Gather")},
      {"GatherV2", renamed("GatherV2", "axis")},
      {"Identity", renamed("Identity")},
      {"LRN", local_response},
      {"LeakyRelu", renamed("LeakyRelu")},
      {"Pad", renamed("Pad")},
      {"Pool", pool},
      {"Reduce", reduce},
      {"Reshape", renamed("Reshape")},
      {"Shape", renamed("Shape")},
      {"Softmax", softmax},
      {"Squeeze", squeeze},
      {"Stack", renamed("Pack")},
      {"StridedSlice", renamed("StridedSlice")},
      {"Transpose", renamed("Transpose", "permutation")},
      {"Unary", unary},
  };
  return kOperators;
}

}  // namespace temper::uff
