#include "import/layers/formulas.h"

#include <algorithm>

#include "import/linear_resize.h"
#include "support/tensors.h"

namespace temper {
namespace {

Ranking rank_along(Value x, int axis, const Dim& count, bool descending) {
  Builder& b = x.builder();
  const int last = x.rank() - 1;
  const Value positions = b.move_axis(b.add(Sort{count, descending}, {b.move_axis(x, axis, last)}), last, axis);
  return {b.take_along(x, positions, axis), positions};
}

/// The source coordinates of `Sampling`, before the final 1/2 is subtracted. They are in f32 because the frameworks'
/// are.
Value scaled_places(Builder& b, const Dim& from, const Dim& to, Sampling sampling) {
  const auto real = [&](const Dim& size) { return b.cast(b.dim(size), DType::kF32); };
  const Value positions = b.cast(b.arange(to), DType::kF32);
  if (sampling == Sampling::kCorners) return positions * (real(from - 1) / real(max(to - 1, 1)));
  return (sampling == Sampling::kHalfPixel ? positions + 0.5 : positions) * (real(from) / real(to));
}

}  // namespace

Value identity(Value x) { return x; }
Value relu(Value x) { return x.builder().max(x, 0); }
Value relu6(Value x) { return x.builder().clamp(x, 0, 6); }
Value square(Value x) { return x * x; }
Value softsign(Value x) { return x / (1 + x.builder().abs(x)); }
Value selu(Value x) { return 1.0507009873554805 * elu(x, 1.6732632423543772); }

Value leaky_relu(Value x, const Operand& slope) {
  Builder& b = x.builder();
  return b.select(b.less(x, 0), x * slope, x);
}

Value elu(Value x, double alpha) {
  Builder& b = x.builder();
  return b.select(b.less(x, 0), alpha * b.map(ScalarOp::kExpm1, {x}), x);
}

// Exponentiating -|x| keeps every intermediate finite for large x.
Value softplus(Value x) {
  Builder& b = x.builder();
  return relu(x) + b.log1p(b.exp(-b.abs(x)));
}

// The largest term of the sum is exactly 1. Leaving it out keeps the small logarithm of a probability near 1.
Value log_softmax(Value x, int axis) {
  Builder& b = x.builder();
  const Value shifted = x - b.reduce(Combine::kMax, x, {axis});
  const Value is_largest = b.equal(shifted, 0);
  const Value ties = b.sum(b.cast(is_largest, x.dtype()), {axis}) - 1;
  return shifted - b.log1p(b.sum(b.select(is_largest, 0, b.exp(shifted)), {axis}) + ties);
}

Value local_response_norm(Value x, int axis, int64_t size, double bias, double alpha, double beta) {
  Builder& b = x.builder();
  const Value wide = b.at_least_f32(x);
  Reindex neighbours{.shape = x.shape()};
  neighbours.shape.emplace_back(size);
  for (int i = 0; i < x.rank(); ++i) neighbours.index.push_back(Reindex::position(i));
  neighbours.index.at(axis) += Reindex::position(x.rank()) - (size - 1) / 2;
  const Value power = b.sum(square(b.add(neighbours, {wide, b.scalar(0, wide.dtype())})), {x.rank()}, KeepDims::kNo);
  return b.cast(wide * b.pow(bias + alpha * power, -beta), x.dtype());
}

std::pair<Value, Value> moments(Value x, const Axes& axes) {
  Builder& b = x.builder();
  const Value mean = b.mean(x, axes);
  return {mean, b.mean(square(x - mean), axes)};
}

Ranking largest(Value x, int axis, const Dim& count) { return rank_along(x, axis, count, true); }
Ranking smallest(Value x, int axis, const Dim& count) { return rank_along(x, axis, count, false); }

Value reshape_inferring(Value x, Shape shape) {
  const auto open = std::find(shape.begin(), shape.end(), Dim(-1));
  if (open != shape.end()) {
    *open = 1;
    *open = floor_div(element_count(x.shape()), element_count(shape));
  }
  return x.builder().reshape(x, shape);
}

Value merge_axes(Value x, int first, int end) {
  if (first > end || end > x.rank()) fail(Code::kInvalidModel, "{} has no axes {} to {}", x.type(), first, end - 1);
  const auto sizes = x.shape().begin();
  Shape shape(sizes, sizes + first);
  shape.push_back(element_count({sizes + first, sizes + end}));
  shape.insert(shape.end(), sizes + end, x.shape().end());
  return x.builder().reshape(x, shape);
}

Value checked_slice(Value x, int axis, const Dim& start, const Dim& size) {
  Builder& b = x.builder();
  b.require_at_most(0, min(start, size), "a slice's start and size must be at least {}, but one is {}");
  b.require_at_most(start + size, x.dim(axis), "a slice ends at {} on an axis of size {}");
  return b.slice(x, axis, start, size);
}

Values split(Value x, int axis, const std::vector<Dim>& sizes) {
  Values parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(checked_slice(x, axis, start, size));
    start += size;
  }
  x.builder().require_equal(start, x.dim(axis), "the parts add up to {}, but the axis has size {}");
  return parts;
}

Values split_evenly(Value x, int axis, int64_t parts) {
  constexpr int64_t kMostParts = 1 << 16;
  if (parts < 1 || parts > kMostParts) fail(Code::kInvalidModel, "cannot split a tensor into {} parts", parts);
  return split(x, axis, std::vector<Dim>(parts, floor_div(x.dim(axis), parts)));
}

Value tile(Value x, int axis, const Dim& times) {
  Builder& b = x.builder();
  if (times == 1) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, times);
  return merge_axes(b.broadcast(b.unsqueeze(x, {axis}), shape), axis, axis + 2);
}

Value floats(Builder& b, const std::vector<double>& values) {
  return b.constant(tensor_of_doubles(DType::kF32, {std::ssize(values)}, values));
}

Value resize_nearest(Value x, int axis, const Dim& size, Sampling sampling) {
  Builder& b = x.builder();
  if (const Dim times = floor_div(size, x.dim(axis)); sampling != Sampling::kCorners && times * x.dim(axis) == size) {
    return merge_axes(tile(b.unsqueeze(x, {axis + 1}), axis + 1, times), axis, axis + 2);
  }
  const Value places = scaled_places(b, x.dim(axis), size, sampling);
  return b.take(x, b.cast(sampling == Sampling::kCorners ? places + 0.5 : places, DType::kI32), axis);
}

Value resize_sampled_linear(Value x, int axis, const Dim& size, Sampling sampling) {
  Builder& b = x.builder();
  Value places = scaled_places(b, x.dim(axis), size, sampling);
  if (sampling == Sampling::kHalfPixel) places = places - 0.5;
  return resize_linear(x, {linear_axis_at(axis, b.along_axis(places, axis, x.rank()))});
}

}  // namespace temper
