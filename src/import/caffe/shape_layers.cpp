// Layers that only rearrange elements.
#include <algorithm>

#include "import/caffe/layers.h"
#include "ir/checks.h"

namespace temper::caffe {
namespace {

int axis_by_either_name(const CaffeLayer& layer, const std::string& old_name) {
  return layer.axis(layer.fields.has(old_name) ? old_name : "axis", 1);
}

Values concat(const CaffeLayer& layer) {
  return {layer.b.concat(layer.all_inputs(), axis_by_either_name(layer, "concat_dim"))};
}

Values slice(const CaffeLayer& layer) {
  const Value x = layer.input(0);
  const int axis = axis_by_either_name(layer, "slice_dim");
  const Ints points = layer.fields.integers("slice_point");
  if (points.empty()) return split_evenly(x, axis, layer.output_count);
  std::vector<Dim> sizes;
  Dim start = 0;
  for (const int64_t point : points) sizes.push_back(point - std::exchange(start, point));
  sizes.push_back(x.dim(axis) - start);
  return split(x, axis, sizes);
}

Values reshape(const CaffeLayer& layer) {
  const Value x = layer.input(0);
  const int first = resolve_axis(layer.fields.integer("axis", 0), x.rank() + 1);
  const int64_t count = layer.fields.integer("num_axes", -1);
  if (count < -1 || count > x.rank() - first) fail(Code::kInvalidModel, "num_axes {} is out of range", count);
  Shape shape(x.shape().begin(), x.shape().begin() + first);
  for (const int64_t size : layer.fields.integers("shape")) shape.push_back(size == 0 ? x.dim(count_of(shape)) : size);
  if (count >= 0) shape.insert(shape.end(), x.shape().begin() + first + count, x.shape().end());
  return {reshape_inferring(x, shape)};
}

Values flatten(const CaffeLayer& layer) {
  return {merge_axes(layer.input(0), layer.axis("axis", 1), layer.axis("end_axis", -1) + 1)};
}

Values permute_axes(const CaffeLayer& layer) {
  const Value x = layer.input(0);
  Axes order = resolve_axes(layer.fields.integers("order"), x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::find(order.begin(), order.end(), axis) == order.end()) order.push_back(axis);
  }
  return {layer.b.transpose(x, order)};
}

Values crop(const CaffeLayer& layer) {
  Value x = layer.input(0);
  const int first = layer.axis("axis", 2);
  Ints offsets = layer.fields.integers("offset", {0});
  if (offsets.size() == 1) offsets.resize(x.rank() - first, offsets[0]);
  if (count_of(offsets) != x.rank() - first) {
    fail(Code::kInvalidModel, "there are {} offsets for {} axes", offsets.size(), x.rank() - first);
  }
  for (int axis = first; axis < x.rank(); ++axis)
    x = checked_slice(x, axis, offsets[axis - first], layer.input(1).dim(axis));
  return {x};
}

Values repeat(const CaffeLayer& layer) {
  return {tile(layer.input(0), layer.axis("axis", 1), layer.fields.count("tiles"))};
}

Values shuffle_channels(const CaffeLayer& layer) {
  Builder& b = layer.b;
  const Value x = b.to_channels_last(layer.input(0, 4));
  const Value grouped = reshape_inferring(x, {x.dim(0), x.dim(1), x.dim(2), layer.fields.count("group", 1), -1});
  return {b.to_channels_first(merge_axes(b.move_axis(grouped, 4, 3), 3, 5))};
}

Values batch_reindex(const CaffeLayer& layer) {
  return {checked_take(layer.b, layer.input(0), layer.b.cast(layer.input(1, 1), DType::kI32), layer.axis("axis", 0))};
}

}  // namespace

LayerTypes shape_layers() {
  return {
      {"BatchReindex", {batch_reindex}},
      {"Concat", {concat}},
      {"Crop", {crop}},
      {"Flatten", {flatten}},
      {"Permute", {permute_axes}},
      {"Reshape", {reshape}},
      {"ShuffleChannel", {shuffle_channels}},
      {"Silence", {[](const CaffeLayer&) { return Values(); }}},
      {"Slice", {slice}},
      {"Split", {[](const CaffeLayer& layer) { return Values(layer.output_count, layer.input(0)); }}},
      {"Tile", {repeat}},
  };
}

}  // namespace temper::caffe
