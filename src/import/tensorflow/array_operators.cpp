// Operators that make tensors, or give them another shape.
#include <algorithm>

#include "import/tensorflow/operators.h"

namespace temper::tensorflow {
namespace {

Value as_index_type(const Layer& layer, Value sizes) {
  return layer.b.cast(sizes, dtype_field(layer.fields, "out_type", DType::kI32));
}

Values shapes(const Layer& layer) {
  Values results;
  for (const Value x : layer.all_inputs()) results.push_back(as_index_type(layer, layer.b.dims(x.shape())));
  return results;
}

Values squeeze(const Layer& layer) {
  const Value x = layer.input(0);
  Axes axes = resolve_axes(layer.fields.integers("squeeze_dims"), x.rank());
  if (!axes.empty()) return {layer.b.squeeze(x, axes)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) axes.push_back(axis);
  }
  return {layer.b.squeeze(x, axes)};
}

Values expand_dims(const Layer& layer) {
  return {layer.b.unsqueeze(layer.input(0), {resolve_axis(layer.constant_int(1), layer.input(0).rank() + 1)})};
}

Values transpose(const Layer& layer) {
  return {layer.b.transpose(layer.input(0), resolve_axes(layer.constant_ints(1), layer.input(0).rank()))};
}

Values concat(const Layer& layer, int axis_input) {
  const int axis = resolve_axis(layer.constant_int(axis_input), layer.input(axis_input == 0 ? 1 : 0).rank());
  Values parts = layer.all_inputs();
  parts.erase(parts.begin() + axis_input);
  return {layer.b.concat(parts, axis)};
}

Values pack(const Layer& layer) {
  const int rank = layer.input(0).rank();
  const int axis = resolve_axis(layer.fields.integer("axis", 0), rank + 1);
  Values parts;
  for (int i = 0; i < layer.input_count(); ++i) parts.push_back(layer.b.unsqueeze(layer.input(i, rank), {axis}));
  return {layer.b.concat(parts, axis)};
}

Values unpack(const Layer& layer) {
  const int axis = resolve_axis(layer.fields.integer("axis", 0), layer.input(0).rank());
  Values parts = split_evenly(layer.input(0), axis, layer.fields.integer("num"));
  for (Value& part : parts) part = layer.b.squeeze(part, {axis});
  return parts;
}

Values split_equally(const Layer& layer) {
  const Value x = layer.input(1);
  return split_evenly(x, resolve_axis(layer.constant_int(0), x.rank()), layer.fields.integer("num_split"));
}

Values split_by_sizes(const Layer& layer) {
  const Value x = layer.input(0);
  const int axis = resolve_axis(layer.constant_int(2), x.rank());
  std::vector<Dim> sizes = layer.b.to_dims(layer.input(1));
  layer.b.require_equal(layer.fields.integer("num_split", count_of(sizes)), count_of(sizes),
                        "num_split is {}, but there are {} sizes");
  Dim rest = x.dim(axis) - 1;
  for (const Dim& size : sizes) rest = rest - size;
  std::replace(sizes.begin(), sizes.end(), Dim(-1), rest);
  return split(x, axis, sizes);
}

Values repeat(const Layer& layer) {
  Value x = layer.input(0);
  const std::vector<Dim> times = layer.sizes(1, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) x = tile(x, axis, times[axis]);
  return {x};
}

Values range(const Layer& layer) {
  Builder& b = layer.b;
  const Value start = layer.input(0, 0);
  const Value span = layer.input(1, 0) - start;
  const Value step = layer.input(2, 0);
  Dim count;
  if (is_float(start.dtype())) {
    count = b.to_dim(b.cast(b.max(b.ceil(span / step), 0), DType::kI64));
  } else {
    const int64_t stride = layer.constant_int(2);
    if (stride == 0) fail(Code::kInvalidModel, "the step is 0");
    count = max(-floor_div(-b.to_dim(span, {}), stride), 0);
  }
  return {start + b.cast(b.arange(count), start.dtype()) * step};
}

/// The amounts before and after each of `count` axes from `first` on, as lists for all axes.
std::pair<Shape, Shape> margins(const Layer& layer, int input, int first, int count) {
  const int rank = layer.input(0).rank();
  if (first + count > rank)
    fail(Code::kInvalidModel, "{} has too few axes for {} margins", layer.input(0).type(), count);
  const std::vector<Dim> amounts = layer.sizes(input, 2 * count);
  std::pair<Shape, Shape> result(Shape(rank, 0), Shape(rank, 0));
  for (size_t i = 0; i < count; ++i) {
    result.first[first + i] = amounts[2 * i];
    result.second[first + i] = amounts[2 * i + 1];
  }
  return result;
}

Values pad(const Layer& layer) {
  const auto [before, after] = margins(layer, 1, 0, layer.input(0).rank());
  return {layer.b.pad(layer.input(0), before, after, layer.input_count() > 2 ? Operand(layer.input(2, 0)) : 0)};
}

Values mirror_pad(const Layer& layer) {
  const Value x = layer.input(0);
  const auto [before, after] = margins(layer, 1, 0, x.rank());
  const int64_t repeated = layer.fields.choice("mode", {"REFLECT", "SYMMETRIC"});  // 1 if the edge appears twice.
  Reindex mirrored;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = x.dim(axis);
    mirrored.shape.push_back(before[axis] + size + after[axis]);
    const Dim place = Reindex::position(axis) - before[axis];
    if (before[axis] == 0 && after[axis] == 0) {
      mirrored.index.push_back(place);
      continue;
    }
    layer.b.require_at_most(max(before[axis], after[axis]), size - 1 + repeated,
                            "a margin is {}, but only {} can be mirrored");
    const Dim folded = max(place, -place - repeated);
    mirrored.index.push_back(min(folded, 2 * size - 2 + repeated - folded));
  }
  return {layer.b.add(mirrored, {x})};
}

Ints block_sizes(const Layer& layer, int input) {
  Ints block = input < 0 ? Ints(2, layer.fields.count("block_size")) : layer.constant_ints(input);
  if (count_of(block) >= layer.input(0).rank() ||
      std::any_of(block.begin(), block.end(), [](int64_t n) { return n < 1; })) {
    fail(Code::kInvalidModel, "blocks of {} do not suit {}", bracketed(block), layer.input(0).type());
  }
  return block;
}

/// Takes [batch, size / block, block, ..., rest...] to [block..., batch, size / block..., rest...].
Axes blocks_first(int block_rank, int rank) {
  Axes order;
  for (int i = 0; i < block_rank; ++i) order.push_back(2 + 2 * i);
  order.push_back(0);
  for (int i = 0; i < block_rank; ++i) order.push_back(1 + 2 * i);
  for (int axis = count_of(order); axis < rank; ++axis) order.push_back(axis);
  return order;
}

/// The forms for any rank have the blocks as their second input, and the others as a field.
Values space_to_batch(const Layer& layer) {
  Builder& b = layer.b;
  const Ints block = block_sizes(layer, layer.input_count() > 2 ? 1 : -1);
  const int count = count_of(block);
  const auto [before, after] = margins(layer, layer.input_count() - 1, 1, count);
  const Value x = b.pad(layer.input(0), before, after, 0);
  Shape cut = {x.dim(0)};
  for (int i = 0; i < count; ++i) cut.insert(cut.end(), {floor_div(x.dim(i + 1), block[i]), block[i]});
  cut.insert(cut.end(), x.shape().begin() + 1 + count, x.shape().end());
  return {merge_axes(b.transpose(b.reshape(x, cut), blocks_first(count, count_of(cut))), 0, count + 1)};
}

Values batch_to_space(const Layer& layer) {
  Builder& b = layer.b;
  const Ints block = block_sizes(layer, layer.input_count() > 2 ? 1 : -1);
  const int count = count_of(block);
  Shape cut = layer.input(0).shape();
  cut[0] = floor_div(cut[0], checked_product(block));
  cut.insert(cut.begin(), block.begin(), block.end());
  Value x = b.transpose(b.reshape(layer.input(0), cut), inverse_order(blocks_first(count, count_of(cut))));
  const auto [before, after] = margins(layer, layer.input_count() - 1, 1, count);
  for (int axis = 1; axis <= count; ++axis) {
    x = merge_axes(x, axis, axis + 2);
    x = checked_slice(x, axis, before[axis], x.dim(axis) - before[axis] - after[axis]);
  }
  return {x};
}

}  // namespace

LayerTable array_operators() {
  using L = const Layer&;
  return {
      {"BatchToSpace", batch_to_space},
      {"BatchToSpaceND", batch_to_space},
      {"BroadcastTo", formula([](L l, Value x) { return l.b.broadcast(x, l.b.to_dims(l.input(1))); })},
      {"Concat", [](L l) { return concat(l, 0); }},
      {"ConcatV2", [](L l) { return concat(l, l.input_count() - 1); }},
      {"ExpandDims", expand_dims},
      {"Fill", formula([](L l, Value sizes) { return l.b.broadcast(l.input(1, 0), l.b.to_dims(sizes)); })},
      {"MirrorPad", mirror_pad},
      {"OnesLike", formula([](L l, Value x) { return l.b.full(x.shape(), 1, x.dtype()); })},
      {"Pack", pack},
      {"Pad", pad},
      {"PadV2", pad},
      {"Range", range},
      {"Rank", formula([](L l, Value x) { return as_index_type(l, l.b.dim(x.rank())); })},
      {"Reshape", formula([](L l, Value x) { return reshape_inferring(x, l.b.to_dims(l.input(1))); })},
      {"Shape", shapes},
      {"ShapeN", shapes},
      {"Size", formula([](L l, Value x) { return as_index_type(l, l.b.dim(element_count(x.shape()))); })},
      {"SpaceToBatch", space_to_batch},
      {"SpaceToBatchND", space_to_batch},
      {"Split", split_equally},
      {"SplitV", split_by_sizes},
      {"Squeeze", squeeze},
      {"Tile", repeat},
      {"Transpose", transpose},
      {"Unpack", unpack},
      {"ZerosLike", formula([](L l, Value x) { return l.b.full(x.shape(), 0, x.dtype()); })},
  };
}

}  // namespace temper::tensorflow
