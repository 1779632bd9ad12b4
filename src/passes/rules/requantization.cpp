// The epilogues of GEMMs of bytes: one multiplication and one addition for each sum, and a cheap rounding.
#include <algorithm>

#include "passes/grids.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace temper {
namespace {

using enum ScalarOp;

constexpr int kDeepestEpilogue = 6;
constexpr int kDeepestActivation = 8;

/// `cast(integers) * constant`, or `GEMM of FP8 * constant`
bool is_scaled_sum(Value value) {
  if (!is_map(value, kMul) || !is_channel_constant(value.operand(1)) || value.dtype() != DType::kF32) return false;
  const Value sums = value.operand(0);
  return is_fp8_gemm(sums) || (is_map(sums, kCast) && sums.operand(0).dtype() == DType::kI32);
}

/// `scaled sum + constant`
bool is_shifted_sum(Value value) {
  return is_map(value, kAdd) && is_scaled_sum(value.operand(0)) && is_channel_constant(value.operand(1));
}

// widen(narrow(scaled sum)) -> scaled sum: the narrow type is that of the float GEMM which these sums replace
std::optional<Value> keep_scaled_sums_wide(Builder& /*b*/, const Match<Map>& map) {
  if (map.op.op != kCast || map.op.to != DType::kF32) return std::nullopt;
  const Value x = before_cast(map.input(0));
  return is_scaled_sum(x) || is_shifted_sum(x) ? std::optional(x) : std::nullopt;
}

// (scaled sum + a) + c -> scaled sum + (a + c)
std::optional<Value> merge_integer_shifts(Builder& /*b*/, const Match<Map>& map) {
  const Value inner = map.input(0);
  if (map.op.op != kAdd || !is_shifted_sum(inner) || !map.is_used_once(inner) || !is_channel_constant(map.input(1)))
    return std::nullopt;
  return inner.operand(0) + (inner.operand(1) + map.input(1));
}

/// `value * factor`, for a positive factor, if that can be had by changing constants only.
std::optional<Value> rescaled(Builder& b, const Site& site, Value value, double factor, int depth_left) {
  if (factor == 1) return value;
  if (value.constant() != nullptr) return is_channel_constant(value) ? std::optional(value * factor) : std::nullopt;
  if (std::optional<Grid> grid = dequantized_grid(value)) {
    grid->scale *= factor;
    return apply_on_grid(b, Dequantize{}, value.operand(0), *grid);
  }
  if (depth_left == 0 || !site.is_used_once(value)) return std::nullopt;
  if (is_scaled_sum(value)) return value.operand(0) * (value.operand(1) * factor);
  if (!is_map(value, kAdd) && !is_map(value, kMax) && !is_map(value, kMin)) return std::nullopt;
  const std::optional<Value> x = rescaled(b, site, value.operand(0), factor, depth_left - 1);
  const std::optional<Value> y = x ? rescaled(b, site, value.operand(1), factor, depth_left - 1) : std::nullopt;
  return y ? std::optional(b.add(value.producer()->op, {*x, *y})) : std::nullopt;
}

// quantize(epilogue) -> round and clamp(epilogue with other constants), with no division and no ReLU that the clamp
// does
std::optional<Value> fold_output_scale(Builder& b, const Match<Quantize>& quantize) {
  const std::optional<Grid> grid = grid_of(quantize.inputs);
  Value x = quantize.input(0);
  if (!grid || x.dtype() != DType::kF32 || x.produced_by<Map>() == nullptr) return std::nullopt;
  const bool is_relu = is_map(x, kMax) && x.operand(1).scalar() == 0.0 && quantize.is_used_once(x);
  const std::optional<Value> steps =
      rescaled(b, quantize, is_relu ? x.operand(0) : x, 1 / grid->scale, kDeepestEpilogue);
  if (!steps) return std::nullopt;
  const double low = is_relu ? grid->zero_point : lowest_value(grid->dtype);
  return b.cast(b.clamp(b.round(*steps) + grid->zero_point, low, highest_value(grid->dtype)), grid->dtype);
}

/// Whether maps make the value from one for which `is_source` holds.
bool is_mapped_from(Value value, bool (*is_source)(Value), int depth_left = kDeepestActivation) {
  if (is_source(value)) return true;
  if (depth_left == 0 || value.produced_by<Map>() == nullptr) return false;
  return std::ranges::any_of(operands_of(value),
                             [&](Value operand) { return is_mapped_from(operand, is_source, depth_left - 1); });
}

bool is_gemm_result(Value value) { return value.producer() != nullptr && is_gemm(value.producer()->op); }

/// The last bits of these differ between devices anyway, so it does not matter how a tie is rounded.
bool is_smooth_activation(Value value) {
  return (is_map(value, kSigmoid) || is_map(value, kGelu) || is_map(value, kGeluTanh)) &&
         is_mapped_from(value, is_gemm_result);
}

// quantize(activation) -> clamp(round(activation * (1 / scale) + zero point)): an FMA and a saturating conversion
std::optional<Value> quantize_by_multiplying(Builder& b, const Match<Quantize>& quantize) {
  const std::optional<Grid> grid = grid_of(quantize.inputs);
  const Value x = quantize.input(0);
  if (!grid || x.dtype() != DType::kF32 || !is_mapped_from(x, is_smooth_activation)) return std::nullopt;
  const Value steps = b.round(x * (1 / grid->scale) + grid->zero_point);
  return b.cast(b.clamp(steps, lowest_value(grid->dtype), highest_value(grid->dtype)), grid->dtype);
}

}  // namespace

Rules scaled_sum_rules() { return {TEMPER_RULE(keep_scaled_sums_wide), TEMPER_RULE(merge_integer_shifts)}; }

Rules integer_epilogue_rules() { return {TEMPER_RULE(fold_output_scale), TEMPER_RULE(quantize_by_multiplying)}; }

}  // namespace temper
