// Batch norm and its like arrive as maps with per-channel constants. These rules leave `product(x, weights) + bias`.
#include <algorithm>
#include <cmath>
#include <limits>

#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "support/tensors.h"

namespace temper {
namespace {

using enum ScalarOp;

/// Weights that something else uses too are copied in order to change them, but only up to this size.
constexpr int64_t kLargestCopiedBytes = 4 << 20;

/// Narrower types would lose too much by rounding the weights twice.
bool is_wide_product(const Site& site, Value value) {
  return value.producer() != nullptr && is_product(value.producer()->op) && site.is_used_once(value) &&
         (value.dtype() == DType::kF32 || value.dtype() == DType::kF64) && !is_fp8_product(value);
}

bool is_biased_product(const Site& site, Value value) {
  return is_map(value, kAdd) && site.is_used_once(value) && is_wide_product(site, value.operand(0)) &&
         value.operand(0).type() == value.type() && is_channel_constant(value.operand(1));
}

bool can_change_weights(const Site& site, Value weights) {
  return weights.constant() != nullptr &&
         (site.is_used_once(weights) || weights.constant()->size_bytes() <= kLargestCopiedBytes);
}

/// Whether the map applies a per-channel constant, with no infinity or NaN, to its first operand.
bool applies_channel_constant(const Match<Map>& map, ScalarOp op) {
  if (map.op.op != op || map.input(0).type() != map.type() || !is_channel_constant(map.input(1))) return false;
  const std::vector<double> values = to_doubles(*map.input(1).constant());
  // A tiny divisor has no finite reciprocal.
  const double least = op == kDiv ? std::numeric_limits<float>::min() : 0;
  return std::all_of(values.begin(), values.end(), [&](double x) { return std::isfinite(x) && std::abs(x) >= least; });
}

// product - c -> product + (-c), product / c -> product * (1 / c)
std::optional<Value> invert_channel_constant(Builder& /*b*/, const Match<Map>& map) {
  if (!is_wide_product(map, map.input(0)) && !is_biased_product(map, map.input(0))) return std::nullopt;
  if (applies_channel_constant(map, kSub)) return map.input(0) + -map.input(1);
  if (applies_channel_constant(map, kDiv)) return map.input(0) * (1 / map.input(1));
  return std::nullopt;
}

// (product + a) + c -> product + (a + c)
std::optional<Value> merge_biases(Builder& /*b*/, const Match<Map>& map) {
  if (!is_biased_product(map, map.input(0)) || !applies_channel_constant(map, kAdd)) return std::nullopt;
  return map.input(0).operand(0) + (map.input(0).operand(1) + map.input(1));
}

// (product(x, w) + a) * c -> product(x, w * c) + a * c
std::optional<Value> fold_scale_into_weights(Builder& b, const Match<Map>& map) {
  const bool has_bias = is_biased_product(map, map.input(0));
  const Value product = has_bias ? map.input(0).operand(0) : map.input(0);
  if (!is_wide_product(map, product) || !applies_channel_constant(map, kMul)) return std::nullopt;
  const Value weights = product.operand(1);
  if (!can_change_weights(map, weights)) return std::nullopt;
  const Value scale = map.input(1);
  const int channel_axis = product.produced_by<MatMul>() != nullptr ? weights.rank() - 2 : 0;
  const Value factors = b.along_axis(b.reshape(scale, {element_count(scale.shape())}), channel_axis, weights.rank());
  const Value scaled = b.add(product.producer()->op, {product.operand(0), weights * factors});
  return has_bias ? scaled + map.input(0).operand(1) * scale : scaled;
}

// matmul(x, w[1, ..., n, k]) -> matmul(x, w[n, k])
std::optional<Value> drop_weight_batch(Builder& b, const Match<MatMul>& matmul) {
  const Value weights = matmul.input(1);
  if (weights.constant() == nullptr || weights.rank() == 2) return std::nullopt;
  const Shape matrix(weights.shape().end() - 2, weights.shape().end());
  if (element_count(Shape(weights.shape().begin(), weights.shape().end() - 2)) != 1) return std::nullopt;
  return b.add(matmul.op, {matmul.input(0), b.reshape(weights, matrix)});
}

// matmul(flatten(transpose(x)), w) -> matmul(flatten(x), w with its columns in the order of x)
std::optional<Value> fold_transpose_into_weights(Builder& b, const Match<MatMul>& matmul) {
  const Value flat = matmul.input(0);
  const Value weights = matmul.input(1);
  if (flat.produced_by<Reshape>() == nullptr || weights.rank() != 2 || !can_change_weights(matmul, weights)) {
    return std::nullopt;
  }
  const auto* transpose = flat.operand(0).produced_by<Transpose>();
  if (transpose == nullptr) return std::nullopt;
  const Shape& shape = flat.operand(0).shape();
  const Axes& order = transpose->order;
  int first = 0;  // The axes from here on are summed over.
  while (first < count_of(order) && order[first] == first &&
         element_count(Shape(shape.begin() + first, shape.end())) != weights.dim(1)) {
    ++first;
  }
  Shape split(shape.begin() + first, shape.end());
  if (element_count(split) != weights.dim(1) || !static_sizes(split)) return std::nullopt;
  split.insert(split.begin(), weights.dim(0));
  Axes weight_order = {0};
  for (int axis = first; axis < count_of(order); ++axis) weight_order.push_back(order[axis] - first + 1);
  const Value reordered = b.transpose(b.reshape(weights, split), inverse_order(weight_order));
  return b.add(matmul.op, {b.reshape(flat.operand(0).operand(0), flat.shape()), b.reshape(reordered, weights.shape())});
}

/// `window` on the input of `padded`, if that only puts `fill` around the spatial axes.
std::optional<Window> window_with_padding(Window window, Value padded, double fill) {
  const auto* pad = padded.produced_by<Reindex>();
  if (pad == nullptr || padded.producer()->inputs.size() != 2 || padded.operand(1).scalar() != fill)
    return std::nullopt;
  const Value x = padded.operand(0);
  if (x.rank() != padded.rank()) return std::nullopt;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim before = Reindex::position(axis) - pad->index[axis];
    const Dim after = padded.dim(axis) - x.dim(axis) - before;
    if (!before.is_constant() || !after.is_constant() || before.value() < 0 || after.value() < 0) return std::nullopt;
    if (axis == 0 || axis == x.rank() - 1) {
      if (before != 0 || after != 0) return std::nullopt;
      continue;
    }
    window.pads_before[axis - 1] += before;
    window.pads_after[axis - 1] += after;
  }
  return window;
}

// conv(pad(x, 0)) -> conv(x), with more padding
std::optional<Value> fold_pad_into_conv(Builder& b, const Match<Conv>& conv) {
  const std::optional<Window> window = window_with_padding(conv.op.window, conv.input(0), 0);
  if (!window) return std::nullopt;
  return b.add(Conv{*window, conv.op.groups}, {conv.input(0).operand(0), conv.input(1)});
}

// average_pool(pad(x, 0)), max_pool(pad(x, -infinity)) -> pool(x), with more padding
std::optional<Value> fold_pad_into_pool(Builder& b, const Match<Pool>& pool) {
  const double fill = pool.op.kind == PoolKind::kMax ? -std::numeric_limits<double>::infinity() : 0;
  const std::optional<Window> window = window_with_padding(pool.op.window, pool.input(0), fill);
  if (!window) return std::nullopt;
  return b.add(Pool{pool.op.kind, pool.op.kernel, *window}, {pool.input(0).operand(0)});
}

// conv_transpose(x, w) -> interleave(conv(x, w by phase)), with a set of output channels for each phase of the strides.
// Of a transposed convolution's taps, only one in the product of the strides meets the input; here all do.
std::optional<Value> split_transposed_conv_by_phase(Builder& b, const Match<ConvTranspose>& conv) {
  constexpr int64_t kMostPhasesLeftAlone = 4;  // The back ends have tactics for the usual stride of 2x2.
  const Value w = conv.input(1);
  const Window& window = conv.op.window;
  const int rank = window.rank();
  const int64_t phases = checked_product(window.strides);
  if (phases <= kMostPhasesLeftAlone || conv.op.groups != 1 || window.dilations != Ints(rank, 1) ||
      !can_change_weights(conv, w))
    return std::nullopt;
  const auto at = Reindex::position;
  Reindex by_phase{to_shape(window.strides), {at(rank)}};  // [phases..., out, taps..., in]
  by_phase.shape.push_back(w.dim(0));
  Shape filters = {w.dim(0) * phases};
  Window full = Window::plain(rank);
  Reindex interleave{conv.type().shape, {at(0)}};
  Dim phase = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = window.strides[axis];
    if (w.dim(axis + 1).value() < stride) return std::nullopt;
    const Dim taps = ceil_div(w.dim(axis + 1), stride);
    by_phase.shape.push_back(taps);
    by_phase.index.push_back((taps - 1 - at(rank + 1 + axis)) * stride + at(axis));
    filters.push_back(taps);
    full.pads_before[axis] = full.pads_after[axis] = taps - 1;
    const Dim place = at(axis + 1) + window.pads_before[axis];
    interleave.index.push_back(floor_div(place, stride));
    phase = phase * stride + floor_mod(place, stride);
  }
  by_phase.shape.push_back(w.shape().back());
  by_phase.index.push_back(at(2 * rank + 1));
  filters.push_back(w.shape().back());
  interleave.index.push_back(phase * w.dim(0) + at(rank + 1));
  const Value y = b.add(Conv{full}, {conv.input(0), b.reshape(b.add(by_phase, {w, b.scalar(0, w.dtype())}), filters)});
  return b.add(interleave, {y, b.scalar(0, y.dtype())});
}

}  // namespace

Rules product_rules() {
  return {TEMPER_RULE(invert_channel_constant),     TEMPER_RULE(merge_biases),
          TEMPER_RULE(fold_scale_into_weights),     TEMPER_RULE(drop_weight_batch),
          TEMPER_RULE(fold_transpose_into_weights), TEMPER_RULE(fold_pad_into_conv),
          TEMPER_RULE(fold_pad_into_pool),          TEMPER_RULE(split_transposed_conv_by_phase)};
}

}  // namespace temper
