// Operators that read shapes, or change them and keep every element.
#include <algorithm>

#include "import/onnx/operators.h"

namespace temper::onnx {
namespace {

Value shape_of(Builder& b, const Call& node) {
  const Shape& shape = node.input(0).shape();
  const int64_t rank = count_of(shape);
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = bound(node.integer("start", 0));
  return b.dims(sizes_between(shape, start, std::max(start, bound(node.integer("end", rank)))));
}

Value size_of(Builder& b, const Call& node) { return b.dim(element_count(node.input(0).shape())); }

/// The size that -1 stands for. Equal sizes cancel first, so that an empty batch does not lose it.
Dim remaining_size(Shape input, const Shape& others) {
  Dim divisor = 1;
  for (const Dim& size : others) {
    const auto same = std::ranges::find(input, size);
    if (same != input.end()) {
      input.erase(same);
    } else {
      divisor *= size;
    }
  }
  if (divisor == 0) fail(Code::kInvalidModel, "the shape has both -1 and a size of 0");
  return floor_div(element_count(input), divisor);
}

/// Any of the sizes that are only known at run time may be the -1.
Shape computed_shape(Builder& b, Value x, const Values& sizes) {
  Value product = b.dim(1);
  for (const Value size : sizes) product = product * size;
  const Value remaining = b.dim(element_count(x.shape())) / b.abs(product);
  Shape shape;
  for (const Value size : sizes) shape.push_back(b.to_dim(b.select(b.equal(size, -1), remaining, size)));
  return shape;
}

Value reshape(Builder& b, const Call& node) {
  const Value x = node.input(0);
  Values sizes = scalars_of(as_i64(node.operand(1, "shape")));
  // A size that comes from another shape is taken literally even if it turns out to be 0, as its exporter meant it.
  for (int axis = 0; axis < std::min(count_of(sizes), x.rank()) && !node.flag("allowzero"); ++axis) {
    if (sizes[axis].scalar() == 0.0 || !sizes[axis].dims()) {
      sizes[axis] = b.select(b.equal(sizes[axis], 0), b.dim(x.dim(axis)), sizes[axis]);
    }
  }
  const auto is_open = [](Value size) { return size.scalar() == -1.0; };
  const auto open = std::ranges::find_if(sizes, is_open);
  if (std::ranges::count_if(sizes, is_open) > 1) fail(Code::kInvalidModel, "the shape has -1 more than once");
  if (open == sizes.end() && !std::ranges::all_of(sizes, [](Value size) { return size.dims().has_value(); })) {
    return b.reshape(x, computed_shape(b, x, sizes));
  }
  Shape shape;
  for (const Value size : sizes) {
    if (!is_open(size)) shape.push_back(b.to_dim(size));
  }
  if (open != sizes.end()) shape.insert(shape.begin() + (open - sizes.begin()), remaining_size(x.shape(), shape));
  return b.reshape(x, shape);
}

Value flatten_to_matrix(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const int axis = node.integer("axis", 1) == x.rank() ? x.rank() : node.axis(x.rank(), 1);
  return b.reshape(
      x, {element_count(sizes_between(x.shape(), 0, axis)), element_count(sizes_between(x.shape(), axis, x.rank()))});
}

Items squeeze(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value axes = node.optional_operand(1, "axes");
  if (axes && element_count(axes.shape()) != 0) return {squeeze_axes(b, x, axes)};
  Shape sizes = x.shape();
  std::erase(sizes, 1);
  if (sizes.empty()) return {as_scalar(x)};
  // If squeezing a dynamic axis that happens to be 1, such as the batch, would make the model invalid, the axis is
  // kept.
  Shape shape;
  for (const Dim& size : sizes_between(sizes, 0, count_of(sizes) - 1)) {
    if (!node.ask(Question(b.equal(b.dim(size), 1), /*lenient=*/true))) shape.push_back(size);
  }
  // The last axis needs no `Question`: where it is 1, the tensor already has the form of an open rank.
  Item result(b.reshape(x, joined(shape, {sizes.back()})));
  const int rank = result.tensor.rank();
  if (!provably_not(equal(sizes.back(), 1)))
    result.rank = OpenRank{rank - one_if_equal(sizes.back(), 1), {rank - 1, rank}};
  return {result};
}

Value unsqueeze(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const Value axes = node.operand(1, "axes");
  const int rank = x.rank() + count_of(scalars_of(axes));
  if (const auto known = known_ints(axes)) {
    Axes resolved = resolve_distinct_axes(*known, rank);
    std::ranges::sort(resolved);
    return b.unsqueeze(x, resolved);
  }
  const Value is_new = mark_axes(b, axes, rank);
  const Value source = b.add(Scan{Combine::kSum, 0}, {b.cast(~is_new, DType::kI64)}) - 1;
  return b.reshape(x, read_dims(b, b.select(is_new, 1, b.take(b.dims(x.shape()), source, 0))));
}

Value transpose(Builder& b, const Call& node) {
  const Value x = node.input(0);
  if (!node.ints("perm").empty())
    return b.transpose(x, resolve_distinct_axes(node.ints("perm", x.rank(), {}), x.rank()));
  Axes order = axis_range(0, x.rank());
  std::ranges::reverse(order);
  return b.transpose(x, order);
}

Value expand(Builder& b, const Call& node) {
  const Value x = node.input(0);
  return b.broadcast(x, b.broadcast_shapes(x.shape(), read_dims(b, node.input(1))));
}

Value tile(Builder& b, const Call& node) {
  const Value x = node.input(0);
  const std::vector<Dim> repeats = read_dims(b, node.input(1));
  require_rank(x, count_of(repeats), "the input");
  Reindex tiled;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim position = Reindex::position(axis);
    tiled.shape.push_back(x.dim(axis) * repeats[axis]);
    tiled.index.push_back(repeats[axis] == 1 ? position : floor_mod(position, max(x.dim(axis), 1)));
  }
  return tiled.shape == x.shape() ? x : b.add(tiled, {x});
}

Value concat(Builder& b, const Call& node) {
  Values parts = node.inputs();
  // Exporters start a growing tensor as an empty vector, whatever rank it will have.
  const auto is_placeholder = [](Value part) { return part.shape() == Shape{0}; };
  if (!std::ranges::all_of(parts, is_placeholder)) std::erase_if(parts, is_placeholder);
  const int axis = node.axis(parts.front().rank(), 1);
  const Value whole = b.concat(parts, axis);
  if (parts.front().produced_by<Slice>() == nullptr) return whole;
  // Slices that are put back together, as in a roll, have the size of their source, which is the simpler formula.
  Shape shape = whole.shape();
  shape[axis] = parts.front().operand(0).dim(axis);
  return provably(equal(shape[axis], whole.dim(axis))) ? b.reshape(whole, shape) : whole;
}

Value depth_to_space(Builder& b, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 4, "the input");
  const Dim block = node.positive("blocksize");
  const Dim channels = floor_div(x.dim(1), block * block);
  const Value moved =
      node.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? b.transpose(b.reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : b.transpose(b.reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return b.reshape(moved, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Value space_to_depth(Builder& b, const Call& node) {
  const Value x = node.input(0);
  require_rank(x, 4, "the input");
  const Dim block = node.positive("blocksize");
  const Dim rows = floor_div(x.dim(2), block);
  const Dim columns = floor_div(x.dim(3), block);
  const Axes order = node.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  const Value moved = b.transpose(b.reshape(x, {x.dim(0), x.dim(1), rows, block, columns, block}), order);
  return b.reshape(moved, {x.dim(0), x.dim(1) * block * block, rows, columns});
}

}  // namespace

Operators reshaping_operators() {
  return {
      {"Concat", concat},       {"DepthToSpace", depth_to_space},
      {"Expand", expand},       {"Flatten", flatten_to_matrix},
      {"Reshape", reshape},     {"Shape", shape_of},
      {"Size", size_of},        {"SpaceToDepth", space_to_depth},
      {"Squeeze", squeeze},     {"Tile", tile},
      {"Transpose", transpose}, {"Unsqueeze", unsqueeze},
  };
}

}  // namespace temper::onnx
