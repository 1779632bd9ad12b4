// Plugins that are norms, activations, products or rearrangements.
#include <cmath>

#include "import/built_in_plugins.h"
#include "import/layers/formulas.h"
#include "import/onnx/shape_math.h"
#include "import/tensorrt/operands.h"

namespace temper {
namespace {

using onnx::joined;
using onnx::require_rank;
using onnx::sizes_between;

Value normalized_in_groups(Value x, const Dim& groups, double epsilon) {
  Builder& b = x.builder();
  const Shape grouped = joined({x.dim(0), groups, floor_div(x.dim(1), groups)}, sizes_between(x.shape(), 2, x.rank()));
  b.require_equal(grouped[1] * grouped[2], x.dim(1), "whole groups have {} channels, but the input has {}");
  return b.reshape(b.add(LayerNorm{axis_range(2, x.rank() + 1), epsilon}, {b.reshape(x, grouped)}), x.shape());
}

Value normalized_instances(const Layer& layer) {
  const Value x = layer.input(0);
  require_rank(x, 3, INT32_MAX, "the input");
  return layer.b.add(LayerNorm{axis_range(2, x.rank()), layer.fields.real("epsilon", 1e-5)}, {x});
}

Value scaled_by_inputs(const Layer& layer, Value x) {
  return x * along(x, 1, layer.input(1), "the scale") + along(x, 1, layer.input(2), "the bias");
}

Values instance_norm_of_fields(const Layer& layer) {
  const Value x = normalized_instances(layer);
  const Value y = x * field_along(layer, x, 1, "scales") + field_along(layer, x, 1, "bias");
  const double slope = layer.fields.real("alpha", 0);
  return {layer.fields.integer("relu", 0) > 0 ? leaky_relu(y, slope) : y};
}

Values instance_norm_of_inputs(const Layer& layer) { return {scaled_by_inputs(layer, normalized_instances(layer))}; }

Values group_norm_plugin(const Layer& layer) {
  const Value x = layer.input(0);
  require_rank(x, 2, INT32_MAX, "the input");
  // The plugin's field is `eps`, and its documentation's is `epsilon`.
  const double epsilon = layer.fields.real("eps", layer.fields.real("epsilon", 1e-5));
  return {scaled_by_inputs(layer, normalized_in_groups(x, layer.fields.count("num_groups", 1), epsilon))};
}

/// DeBERTa's scores. Distances beyond half the span fall into buckets that widen logarithmically.
Values disentangled_scores(const Layer& layer) {
  Builder& b = layer.b;
  const Value content = layer.input(0, 3);
  const int64_t span = layer.fields.count("span");
  const int64_t near = span / 2;
  if (near < 1) fail(Code::kInvalidModel, "the span is {}, but must be at least 2", span);
  for (const int index : {1, 2})
    b.require_equal(layer.input(index, 3).dim(2), 2 * span, "there are scores for {} distances, but the span has {}");
  b.require_equal(content.dim(1), content.dim(2), "the scores have {} rows, but {} columns");

  const Value distance = b.cast(b.arange(content.dim(1), 1, 3) - b.arange(content.dim(2), 2, 3), DType::kF32);
  const auto edge = static_cast<double>(near);
  // Just under the exact rate, so that a distance on a bucket's border does not round up into the next.
  const double rate = (edge - 1) / std::log(static_cast<double>(2 * span - 1) / edge) * (1 - 1e-6);
  const Value far = b.ceil(b.log(b.max(b.abs(distance), edge) / edge) * rate) + edge;
  const Value bucket =
      b.select(b.less_equal(b.abs(distance), edge), distance, b.select(b.less(distance, 0), -far, far));
  const Value place = b.cast(bucket, DType::kI64) + b.dim(span);
  const Value to_position = b.add(Gather{content.shape(), {0, 1, kIndexed}}, {layer.input(1), place});
  const Value from_position = b.add(Gather{content.shape(), {0, 2, kIndexed}}, {layer.input(2), place});
  return {(content + to_position + from_position) * layer.fields.real("factor")};
}

Values dot_product_attention(const Layer& layer) {
  Builder& b = layer.b;
  const Value query = layer.input(0, 3);
  const Value scale = b.cast(b.rsqrt(onnx::size_as(b, query.dim(2), DType::kF32)), query.dtype());
  Value scores = b.matmul(query, b.transpose(layer.input(1, 3), {0, 2, 1})) * scale;
  if (layer.input_count() > 3) scores = scores + layer.input(3);
  const Value weights = b.add(Softmax{2}, {scores});
  return {b.matmul(weights, layer.input(2, 3)), weights};
}

Values top_k_plugin(const Layer& layer) {
  const Value x = any_precision_input(layer);
  const int axis = resolve_axis(layer.fields.integer("axis", -1), x.rank());
  const int64_t count = layer.fields.count("k");
  layer.b.require_at_most(count, x.dim(axis), "k is {}, but the axis has {} elements");
  const Ranking best = (layer.fields.flag("is_largest", true) ? largest : smallest)(x, axis, count);
  return {best.values, layer.b.cast(best.positions, DType::kI32)};
}

/// The indices' last axis picks rows. MMDeploy gives it the -1 with which its NMS pads, so none is an error.
Values gather_top_k(const Layer& layer) {
  const Value x = layer.input(0);
  const Value indices = layer.input(1);
  require_rank(indices, 1, x.rank(), "the indices");
  const int axis = indices.rank() - 1;
  for (int outer = 0; outer < axis; ++outer)
    layer.b.require_equal(indices.dim(outer), x.dim(outer),
                          "an axis of the indices has size {}, but the data's has {}");
  Axes from = axis_range(0, x.rank());
  from[axis] = kIndexed;
  const Shape shape = joined(indices.shape(), sizes_between(x.shape(), axis + 1, x.rank()));
  const Value rows = layer.b.unsqueeze(onnx::from_start(indices, x.dim(axis)), axis_range(axis + 1, x.rank()));
  return {layer.b.add(Gather{shape, from}, {x, rows})};
}

/// Darknet's: a space-to-depth of the same elements, read as an image with fewer channels and longer sides.
Values reorg(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0, 4);
  const Dim stride = layer.fields.count("stride");
  const Dim area = stride * stride;
  const Value cells = b.reshape(x, {x.dim(0), floor_div(x.dim(1), area), x.dim(2), stride, x.dim(3), stride});
  return {b.reshape(b.transpose(cells, {0, 3, 5, 1, 2, 4}),
                    {x.dim(0), x.dim(1) * area, floor_div(x.dim(2), stride), floor_div(x.dim(3), stride)})};
}

/// YOLOv2's activations: of the centre, the objectness and the classes.
Values region_activations(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0, 4);
  const Dim boxes = layer.fields.count("num");
  const Dim coordinates = layer.fields.count("coords", 4);
  const Dim classes = layer.fields.count("classes");
  b.require_at_most(2, coordinates, "a centre needs {} coordinates, but coords is {}");
  b.require_equal(x.dim(1), boxes * (coordinates + 1 + classes), "there are {} channels, but the fields imply {}");
  const Value rows = b.reshape(x, {x.dim(0), boxes, coordinates + 1 + classes, x.dim(2), x.dim(3)});
  const Values parts = split(rows, 2, {2, coordinates - 2, 1, classes});
  const Values active = {b.sigmoid(parts[0]), parts[1], b.sigmoid(parts[2]), b.add(Softmax{2}, {parts[3]})};
  return {b.reshape(b.concat(active, 2), x.shape())};
}

/// Two more channels: the row and the column, each from -1 to 1.
Values append_coordinates(const Layer& layer) {
  Builder& b = layer.b;
  const Value x = layer.input(0, 4);
  Values channels = {x};
  for (const int axis : {2, 3}) {
    const Value last = b.max(onnx::size_as(b, x.dim(axis) - 1, DType::kF32), 1);
    const Value coordinate = b.cast(b.arange(x.dim(axis), axis, 4), DType::kF32) * 2 / last - 1;
    channels.push_back(b.broadcast(b.cast(coordinate, x.dtype()), {x.dim(0), 1, x.dim(2), x.dim(3)}));
  }
  return {b.concat(channels, 1)};
}

/// PointPillars: features [n, pillars, c] go to their cells (frame, z, y, x) of an image, as far as each frame's count.
Values scatter_pillars(const Layer& layer) {
  Builder& b = layer.b;
  const Value features = layer.input(0, 3);
  const Value cells = layer.input(1, 3);
  const Ints size = layer.fields.integers("dense_shape");
  if (size.size() != 2 || size[0] < 1 || size[1] < 1)
    fail(Code::kInvalidModel, "dense_shape is {}, but must be a height and a width", bracketed(size));
  const Value counts = b.along_axis(onnx::as_i64(layer.input(2, 1)), 0, 3);
  // A scatter drops what is out of range.
  const Value row = b.select(b.less(b.arange(features.dim(1), 1, 3), counts), checked_slice(cells, 2, 2, 1), -1);
  const Value blank = b.full({features.dim(0), size[0], size[1], features.dim(2)}, 0, features.dtype());
  const Scatter scatter{{0, kIndexed, kIndexed, 2}};
  return {b.to_channels_first(b.add(scatter, {blank, features, row, checked_slice(cells, 2, 3, 1)}))};
}

Values clip_plugin(const Layer& layer) {
  return {layer.b.clamp(layer.input(0), layer.fields.real("clipMin"), layer.fields.real("clipMax"))};
}

}  // namespace

LayerTable arithmetic_plugins() {
  return {
      {"Clip_TRT", clip_plugin},
      {"CoordConvAC", append_coordinates},
      {"DisentangledAttention_TRT", disentangled_scores},
      {"GatherTopk", gather_top_k},
      {"GroupNormalizationPlugin", group_norm_plugin},
      {"InstanceNormalization_TRT", instance_norm_of_fields},
      {"PillarScatterPlugin", scatter_pillars},
      {"Region_TRT", region_activations},
      {"Reorg_TRT", reorg},
      {"ScaledDotProductAttentionTRT", dot_product_attention},
      {"SpecialSlice_TRT", [](const Layer& layer) { return Values{checked_slice(layer.input(0, 3), 2, 0, 4)}; }},
      {"TRTInstanceNormalization", instance_norm_of_inputs},
      {"TopkLastDim", top_k_plugin},
  };
}

}  // namespace temper
