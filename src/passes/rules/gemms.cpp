// Batch norm and its like arrive as maps with per-channel constants. These rules leave `gemm(x, weights) + bias`.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/transposed_conv.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "passes/weights.h"
#include "support/tensors.h"

namespace temper {
namespace {

using enum ScalarOp;

/// Weights that something else uses too are copied in order to change them, but only up to this size.
constexpr int64_t kLargestCopiedBytes = 4 << 20;

/// Folded constants keep this far from the ends of f32, which leaves room for the sums that they go into.
constexpr double kLargestFolded = 0x1p100;

/// Narrower types would lose too much by rounding the weights twice.
bool is_wide_gemm(const Site& site, Value value) {
  return value.producer() != nullptr && is_gemm(value.producer()->op) && site.is_used_once(value) &&
         (value.dtype() == DType::kF32 || value.dtype() == DType::kF64) && !is_fp8_gemm(value);
}

bool is_biased_gemm(const Site& site, Value value) {
  return is_map(value, kAdd) && site.is_used_once(value) && is_wide_gemm(site, value.operand(0)) &&
         value.operand(0).type() == value.type() && is_channel_constant(value.operand(1));
}

bool can_change_weights(const Site& site, Value weights) {
  return weights.constant() != nullptr &&
         (site.is_used_once(weights) || weights.constant()->size_bytes() <= kLargestCopiedBytes);
}

/// Of a float constant. NaN is within no range.
bool has_magnitudes_within(Value constant, double least, double most) {
  return std::ranges::all_of(to_doubles(*constant.constant()),
                             [&](double x) { return std::abs(x) >= least && std::abs(x) <= most; });
}

/// Whether the map applies a per-channel constant to its first operand. A divisor has an ordinary reciprocal.
bool applies_channel_constant(const Match<Map>& map, ScalarOp op) {
  return map.op.op == op && map.input(0).type() == map.type() && is_channel_constant(map.input(1)) &&
         has_magnitudes_within(map.input(1), op == kDiv ? 1 / kLargestFolded : 0, kLargestFolded);
}

/// Whether no channel of `constant * scale` comes near either end of f32, unless it was there before.
bool stays_in_range(Value constant, int channel_axis, Value scale) {
  const std::vector<double> peaks = peaks_along(*constant.constant(), channel_axis);
  const std::vector<double> factors = to_doubles(*scale.constant());
  for (size_t channel = 0; channel < std::max(peaks.size(), factors.size()); ++channel) {
    const double peak = peaks[channel % peaks.size()];
    const double scaled = peak * std::abs(factors[channel % factors.size()]);
    if (scaled > kLargestFolded || (scaled != 0 && scaled < std::min(peak, 1 / kLargestFolded))) return false;
  }
  return true;
}

// gemm - c -> gemm + (-c), gemm / c -> gemm * (1 / c)
std::optional<Value> invert_channel_constant(Builder& /*b*/, const Match<Map>& map) {
  if (!is_wide_gemm(map, map.input(0)) && !is_biased_gemm(map, map.input(0))) return std::nullopt;
  if (applies_channel_constant(map, kSub)) return map.input(0) + -map.input(1);
  if (applies_channel_constant(map, kDiv)) return map.input(0) * (1 / map.input(1));
  return std::nullopt;
}

// (gemm + a) + c -> gemm + (a + c)
std::optional<Value> merge_biases(Builder& /*b*/, const Match<Map>& map) {
  if (!is_biased_gemm(map, map.input(0)) || !applies_channel_constant(map, kAdd)) return std::nullopt;
  // Models round by adding a large number and subtracting it again, so large biases must not be merged.
  constexpr double kLargestMergedBias = 0x1p12;
  if (!has_magnitudes_within(map.input(0).operand(1), 0, kLargestMergedBias)) return std::nullopt;
  return map.input(0).operand(0) + (map.input(0).operand(1) + map.input(1));
}

// (gemm(x, w) + a) * c -> gemm(x, w * c) + a * c
std::optional<Value> fold_scale_into_weights(Builder& b, const Match<Map>& map) {
  const bool has_bias = is_biased_gemm(map, map.input(0));
  const Value gemm = has_bias ? map.input(0).operand(0) : map.input(0);
  if (!is_wide_gemm(map, gemm) || !applies_channel_constant(map, kMul)) return std::nullopt;
  const Value weights = gemm.operand(1);
  if (!can_change_weights(map, weights)) return std::nullopt;
  const Value scale = map.input(1);
  const int channel_axis = gemm.produced_by<MatMul>() != nullptr ? weights.rank() - 2 : 0;
  if (!stays_in_range(weights, channel_axis, scale) ||
      (has_bias && !stays_in_range(map.input(0).operand(1), map.input(0).operand(1).rank() - 1, scale))) {
    return std::nullopt;
  }
  const Value factors = b.along_axis(b.reshape(scale, {element_count(scale.shape())}), channel_axis, weights.rank());
  const Value scaled = b.add(gemm.producer()->op, {gemm.operand(0), weights * factors});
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

// conv_transpose(x, w) -> interleave(conv(x, w by phase))
std::optional<Value> split_transposed_conv_by_phase(Builder& b, const Match<ConvTranspose>& conv) {
  constexpr int64_t kMostPhasesLeftAlone = 4;  // The back ends have tactics for the usual stride of 2x2.
  if (checked_product(conv.op.window.strides) <= kMostPhasesLeftAlone || !can_change_weights(conv, conv.input(1)))
    return std::nullopt;
  return convolve_by_phase(b, conv.op, conv.input(0), conv.input(1), conv.type().shape);
}

}  // namespace

Rules gemm_rules() {
  return {TEMPER_RULE(invert_channel_constant),     TEMPER_RULE(merge_biases),
          TEMPER_RULE(fold_scale_into_weights),     TEMPER_RULE(drop_weight_batch),
          TEMPER_RULE(fold_transpose_into_weights), TEMPER_RULE(fold_pad_into_conv),
          TEMPER_RULE(fold_pad_into_pool),          TEMPER_RULE(split_transposed_conv_by_phase)};
}

}  // namespace temper
