#include <algorithm>

#include "import/onnx/operators.h"
#include "import/onnx/operators/convolutions.h"
#include "import/windows.h"
#include "ir/checks.h"

namespace temper::onnx {
namespace {

struct Pooling {
  Value x;  ///< Channels-last.
  Ints kernel;
  Window declared;
  Window window;  ///< With the padding that `ceil_mode` adds.
};

Pooling read_pooling(Builder& b, const Call& node) {
  require_rank(node.input(0), 3, INT32_MAX, "the input");
  const Value x = b.to_channels_last(node.input(0));
  const Ints kernel = node.ints("kernel_shape", x.rank() - 2, {});
  if (std::ranges::min(kernel) < 1) fail(Code::kInvalidModel, "kernel_shape {} must be positive", bracketed(kernel));
  const Window declared = window_for(node, spatial_sizes(x), to_shape(kernel));
  return {x, kernel, declared,
          node.flag("ceil_mode") ? with_ceiling(declared, spatial_sizes(x), to_shape(kernel)) : declared};
}

/// The taps of each window, on new last axes.
Value taps(Builder& b, const Pooling& pooling, Value x, const Shape& pooled, Value fill) {
  const int rank = x.rank();
  Reindex view{joined(pooled, to_shape(pooling.kernel)), {Reindex::position(0)}};
  for (int axis = 0; axis < rank - 2; ++axis) {
    view.index.push_back(Reindex::position(axis + 1) * pooling.window.strides[axis] +
                         Reindex::position(rank + axis) * pooling.window.dilations[axis] -
                         pooling.window.pads_before[axis]);
  }
  view.index.push_back(Reindex::position(rank - 1));
  return b.add(view, {x, fill});
}

/// Where the first largest tap of each window is in the flattened channels-first input.
Value max_positions(Builder& b, const Call& node, const Pooling& pooling, Value largest) {
  const Shape& shape = node.input(0).shape();
  const int rank = count_of(shape);
  const Axes tap_axes = axis_range(rank, 2 * rank - 2);
  const Value nowhere = b.dim(element_count(shape));
  const Value numbers = b.arange(element_count(shape));
  const Value places = taps(b, pooling, b.to_channels_last(b.reshape(numbers, shape)), largest.shape(), nowhere);
  const Value values = taps(b, pooling, pooling.x, largest.shape(), b.scalar(0, largest.dtype()));
  const Value is_largest = b.equal(values, b.unsqueeze(largest, tap_axes)) | b.is_nan(values);
  const Value positions = b.reduce(Combine::kMin, b.select(is_largest, places, nowhere), tap_axes, KeepDims::kNo);
  if (!node.flag("storage_order")) return positions;
  Axes column_major = axis_range(0, rank);
  std::reverse(column_major.begin() + 2, column_major.end());
  return b.take(flatten(b.transpose(b.reshape(numbers, permute(shape, column_major)), column_major)), positions, 0);
}

Values max_pool(Builder& b, const Call& node) {
  const Pooling pooling = read_pooling(b, node);
  const Value largest = b.add(Pool{PoolKind::kMax, pooling.kernel, pooling.window}, {pooling.x});
  return {b.to_channels_first(largest),
          node.wants_output(1) ? b.to_channels_first(max_positions(b, node, pooling, largest)) : Value()};
}

Value mean_pool(Builder& b, const Call& node) {
  const Pooling pooling = read_pooling(b, node);
  const Window counted = node.flag("count_include_pad") ? pooling.declared : Window::plain(pooling.window.rank());
  return b.to_channels_first(average_pool(pooling.x, pooling.kernel, pooling.window, counted));
}

Value p_norm(Builder& b, const Call& node, Value x, const std::function<Value(Value)>& sum) {
  const double p = node.real("p", 2);
  return b.cast(b.pow(sum(b.pow(b.abs(b.at_least_f32(x)), p)), 1 / p), x.dtype());
}

Value lp_pool(Builder& b, const Call& node) {
  const Pooling pooling = read_pooling(b, node);
  return b.to_channels_first(p_norm(b, node, pooling.x, [&](Value powers) {
    return b.add(Pool{PoolKind::kAverage, pooling.kernel, pooling.window}, {powers}) *
           static_cast<double>(checked_product(pooling.kernel));
  }));
}

Axes spatial_axes(Value x) {
  require_rank(x, 2, INT32_MAX, "the input");
  return axis_range(2, x.rank());
}

Value global_mean(Builder& b, const Call& node) { return b.mean(node.input(0), spatial_axes(node.input(0))); }

Value global_max(Builder& b, const Call& node) {
  return b.reduce(Combine::kMax, node.input(0), spatial_axes(node.input(0)));
}

Value global_lp(Builder& b, const Call& node) {
  return p_norm(b, node, node.input(0), [&](Value powers) { return b.sum(powers, spatial_axes(powers)); });
}

Value max_unpool(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const int rank = count_of(spatial_axes(x));
  const Ints kernel = node.ints("kernel_shape", rank, {});
  const Window window = explicit_window(node, rank);
  Shape shape = x.shape();
  for (int axis = 0; axis < rank; ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * window.strides[axis] + kernel_extent(window, axis, kernel[axis]) -
                      window.pads_before[axis] - window.pads_after[axis];
  }
  if (node.has_input(2)) shape = read_dims(b, node.input(2));
  require_rank(x, count_of(shape), "the input");
  const Value zeros = b.full({element_count(shape)}, 0, x.dtype());
  const Value indices = checked_index(b, flatten(node.input(1)), zeros.dim(0));
  return b.reshape(b.add(Scatter{{kIndexed}}, {zeros, flatten(x), indices}), shape);
}

}  // namespace

Operators pooling_operators() {
  return {
      {"AveragePool", mean_pool},  {"GlobalAveragePool", global_mean},
      {"GlobalLpPool", global_lp}, {"GlobalMaxPool", global_max},
      {"LpPool", lp_pool},         {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
  };
}

}  // namespace temper::onnx
