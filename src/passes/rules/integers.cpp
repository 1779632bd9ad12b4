// From float GEMMs between Quantize and Dequantize to GEMMs of 8-bit integers. What is left of the scales and
// zero points is one multiplication and one addition for each result.
#include <algorithm>
#include <limits>

#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "passes/weights.h"
#include "support/tensors.h"

namespace temper {
namespace {

using enum ScalarOp;

constexpr int kDeepestEpilogue = 6;

/// The one scale and zero point of an 8-bit tensor.
struct Grid {
  double scale = 1;
  double zero_point = 0;
  DType dtype = DType::kU8;

  bool operator==(const Grid&) const = default;
};

/// From the inputs of a `Quantize` or a `Dequantize`.
std::optional<Grid> grid_of(const Values& inputs) {
  const std::optional<double> scale = inputs[1].scalar();
  const std::optional<double> zero_point = inputs[2].scalar();
  // With a scale near the ends of f32, the points of the grid are not all different and finite.
  if (!scale || !(*scale >= 0x1p-100 && *scale <= 0x1p100) || !zero_point || inputs[1].dtype() != DType::kF32 ||
      !is_byte_integer(inputs[2].dtype())) {
    return std::nullopt;
  }
  return Grid{*scale, *zero_point, inputs[2].dtype()};
}

template <class T>
std::optional<Grid> grid_of(Value value) {
  return value.produced_by<T>() != nullptr ? grid_of(operands_of(value)) : std::nullopt;
}

Value apply_on_grid(Builder& b, const Op& op, Value x, const Grid& grid) {
  return b.add(op, {x, b.scalar(grid.scale, DType::kF32), b.scalar(grid.zero_point, grid.dtype)});
}

bool are_constants(const Values& values) {
  return std::all_of(values.begin(), values.end(), [](const Value& value) { return value.constant() != nullptr; });
}

// quantize(constant) -> constant: the weights of a model that was trained with quantisation are stored small
std::optional<Value> fold_quantized_weights(Builder& b, const Match<Quantize>& quantize) {
  const DType dtype = quantize.type().dtype;
  if (!are_constants(quantize.inputs) || !(is_integer(dtype) || is_fp8(dtype))) return std::nullopt;
  return quantize.op.expand(b, quantize.inputs);
}

// dequantize(constant i32) -> constant: a bias gains nothing by staying an integer
std::optional<Value> fold_quantized_bias(Builder& b, const Match<Dequantize>& dequantize) {
  if (!are_constants(dequantize.inputs) || dequantize.input(0).dtype() != DType::kI32) return std::nullopt;
  return dequantize.op.expand(b, dequantize.inputs);
}

// quantize(dequantize(x)) -> x, on the same grid
std::optional<Value> cancel_requantization(Builder& /*b*/, const Match<Quantize>& quantize) {
  const std::optional<Grid> grid = grid_of(quantize.inputs);
  if (!grid || grid_of<Dequantize>(quantize.input(0)) != grid) return std::nullopt;
  return quantize.input(0).operand(0);
}

bool has_filled_windows(const Pool& pool) {
  for (int axis = 0; axis < pool.window.rank(); ++axis) {
    if (pool.window.dilations[axis] != 1 || !provably(less(pool.window.pads_before[axis], pool.kernel[axis])) ||
        !provably(less(pool.window.pads_after[axis], pool.kernel[axis]))) {
      return false;
    }
  }
  return true;
}

// quantize(move(x)) -> move(quantize(x)), and likewise for a max pool: these then work on bytes
std::optional<Value> quantize_early(Builder& b, const Match<Quantize>& quantize) {
  const std::optional<Grid> grid = grid_of(quantize.inputs);
  const Value x = quantize.input(0);
  if (!grid || x.producer() == nullptr || !quantize.is_used_once(x)) return std::nullopt;
  const Op& op = x.producer()->op;
  const auto* pool = op.as<Pool>();
  const bool commutes = pool != nullptr ? pool->kind == PoolKind::kMax && has_filled_windows(*pool)
                                        : op.is<Reshape>() || op.is<Transpose>() || op.is<Concat>();
  if (!commutes) return std::nullopt;
  Values operands = operands_of(x);
  for (Value& operand : operands) operand = apply_on_grid(b, quantize.op, operand, *grid);
  return b.add(op, operands);
}

// dequantize(quantize(x) as i8) -> the same through u8, which is what processors multiply signed weights with
std::optional<Value> make_activations_unsigned(Builder& b, const Match<Dequantize>& dequantize) {
  std::optional<Grid> to = grid_of<Quantize>(dequantize.input(0));
  std::optional<Grid> from = grid_of(dequantize.inputs);
  if (!to || !from || to->dtype != DType::kI8) return std::nullopt;
  for (Grid* grid : {&*to, &*from}) *grid = {grid->scale, grid->zero_point + 128, DType::kU8};
  return apply_on_grid(b, Dequantize{}, apply_on_grid(b, Quantize{}, dequantize.input(0).operand(0), *to), *from);
}

/// Weights as `(values - zero_points) * scales`, with one zero point and one scale for each row.
struct ByteWeights {
  Tensor values;  ///< i8
  std::vector<double> zero_points;
  std::vector<double> scales;
};

std::optional<ByteWeights> as_byte_weights(Value weights) {
  if (weights.produced_by<Dequantize>() == nullptr || !are_constants(operands_of(weights))) return std::nullopt;
  const Tensor& values = *weights.operand(0).constant();
  if (!is_byte_integer(values.dtype()) || values.element_count() == 0) return std::nullopt;
  const int64_t rows = values.shape().front();
  ByteWeights result;
  for (const int operand : {1, 2}) {
    const Tensor& parameter = *weights.operand(operand).constant();
    std::vector<double>& by_row = operand == 1 ? result.scales : result.zero_points;
    by_row = to_doubles(parameter);
    if (by_row.size() == 1)
      by_row.resize(rows, by_row.front());
    else if (parameter.element_count() != rows || parameter.shape().front() != rows)
      return std::nullopt;
  }
  result.values = as_signed_bytes(values);
  for (double& zero_point : result.zero_points) zero_point -= values.dtype() == DType::kU8 ? 128 : 0;
  return result;
}

/// The convolution without its padding, and `x` with that padding made of its zero point.
std::pair<Op, Value> with_explicit_padding(Builder& b, Conv conv, Value x, double zero_point) {
  std::vector<Dim> before(x.rank(), 0);
  std::vector<Dim> after(x.rank(), 0);
  for (int axis = 0; axis < conv.window.rank(); ++axis) {
    std::swap(before[axis + 1], conv.window.pads_before[axis]);
    std::swap(after[axis + 1], conv.window.pads_after[axis]);
  }
  return {conv, b.pad(x, before, after, zero_point)};
}

// GEMM(dequantize(x), dequantize(w)) -> GEMM(x, w) * scale + shift
//
// The sum of (x - p) (w - q) is sum(x w) - q sum(x) - p sum(w - q), and the last part is a constant.
std::optional<Value> multiply_integers(Builder& b, const Site& site) {
  const auto* conv = site.op.as<Conv>();
  if (conv == nullptr && !(site.op.is<MatMul>() && site.input(1).rank() == 2)) return std::nullopt;
  const std::optional<Grid> grid = grid_of<Dequantize>(site.input(0));
  const std::optional<ByteWeights> weights = grid ? as_byte_weights(site.input(1)) : std::nullopt;
  if (!weights) return std::nullopt;
  const Ints& shape = weights->values.shape();
  const int64_t depth = weights->values.element_count() / shape.front();
  const bool is_symmetric =
      std::all_of(weights->zero_points.begin(), weights->zero_points.end(), [](double q) { return q == 0; });
  const int64_t largest_term = int64_t{255} * (is_symmetric ? 128 : 255);
  if (depth > std::numeric_limits<std::int32_t>::max() / largest_term ||
      (conv != nullptr && conv->groups != 1 && (!is_symmetric || shape.back() == 1))) {
    return std::nullopt;
  }

  const Value bytes = site.input(0).operand(0);
  const auto [op, x] = conv != nullptr && grid->zero_point != 0
                           ? with_explicit_padding(b, *conv, bytes, grid->zero_point)
                           : std::pair(site.op, bytes);
  const auto by_channel = [&](DType dtype, const std::vector<double>& values) {
    return b.constant(tensor_of_doubles(dtype, {shape.front()}, values));
  };
  Value sums = b.add(op, {x, b.constant(weights->values)});
  if (!is_symmetric) {
    Ints one_row = shape;
    one_row.front() = 1;
    const Value ones = b.constant(tensor_of_ints(DType::kI8, one_row, Ints(depth, 1)));
    sums = sums - b.add(op, {x, ones}) * by_channel(DType::kI32, weights->zero_points);
  }
  std::vector<double> scales = weights->scales;
  std::vector<double> shifts = row_sums(weights->values);
  for (int64_t row = 0; row < shape.front(); ++row) {
    scales[row] *= grid->scale;
    shifts[row] =
        -grid->zero_point * (shifts[row] - weights->zero_points[row] * static_cast<double>(depth)) * scales[row];
  }
  return b.cast(sums, DType::kF32) * by_channel(DType::kF32, scales) + by_channel(DType::kF32, shifts);
}

std::optional<Value> multiply_on_tensor_cores(Builder& b, const Site& site) {
  const auto* conv = site.op.as<Conv>();
  const bool fits = conv != nullptr ? conv->groups == 1 && conv->window.rank() <= 2 : site.op.is<MatMul>();
  return fits && provably(divisible(site.input(1).shape().back(), 2)) ? multiply_integers(b, site) : std::nullopt;
}

/// `cast(integers) * constant`, or `gemm of FP8 * constant`
bool is_scaled_sum(Value value) {
  if (!is_map(value, kMul) || !is_channel_constant(value.operand(1)) || value.dtype() != DType::kF32) return false;
  const Value sums = value.operand(0);
  return is_fp8_gemm(sums) || (is_map(sums, kCast) && sums.operand(0).dtype() == DType::kI32);
}

// (scaled sum + a) + c -> scaled sum + (a + c)
std::optional<Value> merge_integer_shifts(Builder& /*b*/, const Match<Map>& map) {
  const Value inner = map.input(0);
  if (map.op.op != kAdd || !is_map(inner, kAdd) || !map.is_used_once(inner) || !is_scaled_sum(inner.operand(0)) ||
      !is_channel_constant(inner.operand(1)) || !is_channel_constant(map.input(1))) {
    return std::nullopt;
  }
  return inner.operand(0) + (inner.operand(1) + map.input(1));
}

/// `value * factor`, for a positive factor, if that can be had by changing constants only.
std::optional<Value> rescaled(Builder& b, const Site& site, Value value, double factor, int depth_left) {
  if (factor == 1) return value;
  if (value.constant() != nullptr) return is_channel_constant(value) ? std::optional(value * factor) : std::nullopt;
  if (std::optional<Grid> grid = grid_of<Dequantize>(value)) {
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

}  // namespace

Rules quantization_rules() {
  return {TEMPER_RULE(fold_quantized_weights), TEMPER_RULE(fold_quantized_bias), TEMPER_RULE(cancel_requantization),
          TEMPER_RULE(quantize_early)};
}

Rules integer_gemm_rules() {
  return {TEMPER_RULE(make_activations_unsigned), TEMPER_RULE(multiply_integers), TEMPER_RULE(merge_integer_shifts)};
}

Rules tensor_core_gemm_rules() {
  return {TEMPER_RULE(make_activations_unsigned), TEMPER_RULE(multiply_on_tensor_cores),
          TEMPER_RULE(merge_integer_shifts)};
}

Rules integer_epilogue_rules() { return {TEMPER_RULE(fold_output_scale)}; }

}  // namespace temper
