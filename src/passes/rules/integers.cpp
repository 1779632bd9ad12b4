// From float GEMMs between Quantize and Dequantize to GEMMs of 8-bit integers. What is left of the scales and
// zero points is one multiplication and one addition for each result.
#include <algorithm>
#include <limits>
#include <map>

#include "passes/grids.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"
#include "passes/weights.h"
#include "support/tensors.h"

namespace temper {
namespace {

constexpr int kHalfByteRange = 128;
constexpr int kLongestByteChain = 16;

// quantize(x, narrow scale) -> quantize(widen(x), widen(scale)), which is how it is computed anyway
std::optional<Value> widen_quantize(Builder& b, const Match<Quantize>& quantize) {
  const Value scale = quantize.input(1);
  if (!scale.scalar() || !is_narrow_float(scale.dtype()) || !is_byte_integer(quantize.type().dtype))
    return std::nullopt;
  return b.add(quantize.op, {b.cast(quantize.input(0), DType::kF32), b.cast(scale, DType::kF32), quantize.input(2)});
}

// dequantize(x, narrow scale) -> narrow(dequantize(x, widen(scale))), likewise, for an activation
std::optional<Value> widen_dequantize(Builder& b, const Match<Dequantize>& dequantize) {
  const Value x = dequantize.input(0);
  const Value scale = dequantize.input(1);
  if (!scale.scalar() || !is_narrow_float(scale.dtype()) || !is_byte_integer(x.dtype()) || x.constant() != nullptr)
    return std::nullopt;
  return b.cast(b.add(dequantize.op, {x, b.cast(scale, DType::kF32), dequantize.input(2)}), scale.dtype());
}

/// The same real numbers, as bytes of the other sign.
Grid with_other_sign(const Grid& grid) {
  return grid.dtype == DType::kI8 ? Grid{grid.scale, grid.zero_point + kHalfByteRange, DType::kU8}
                                  : Grid{grid.scale, grid.zero_point - kHalfByteRange, DType::kI8};
}

/// Makes bytes again with the other sign, if they were quantised in this graph and only moved since.
class SignFlipper {
 public:
  explicit SignFlipper(Builder& b) : b_(b) {}

  /// Null if they were not.
  Value flipped(Value bytes, int depth_left = kLongestByteChain) {
    if (!known_.contains(bytes.id())) known_[bytes.id()] = flip(bytes, depth_left);
    return known_.at(bytes.id());
  }

 private:
  Value flip(Value bytes, int depth_left) {
    if (bytes.rank() == 0 && bytes.scalar()) {
      const Grid other = with_other_sign({.zero_point = *bytes.scalar(), .dtype = bytes.dtype()});
      return b_.scalar(other.zero_point, other.dtype);
    }
    if (bytes.produced_by<Quantize>() != nullptr) {
      const std::optional<Grid> grid = grid_of(operands_of(bytes));
      return grid ? apply_on_grid(b_, Quantize{}, bytes.operand(0), with_other_sign(*grid)) : Value();
    }
    if (depth_left == 0 || bytes.producer() == nullptr || !commutes_with_quantize(bytes.producer()->op)) return {};
    Values operands = operands_of(bytes);
    for (Value& operand : operands) {
      operand = flipped(operand, depth_left - 1);
      if (!operand) return {};
    }
    return b_.add(bytes.producer()->op, operands);
  }

  Builder& b_;
  std::map<ValueId, Value> known_;
};

std::optional<Value> through_other_sign(Builder& b, Value bytes, const Grid& grid) {
  const Value flipped = SignFlipper(b).flipped(bytes);
  return flipped ? std::optional(apply_on_grid(b, Dequantize{}, flipped, with_other_sign(grid))) : std::nullopt;
}

// dequantize(quantize(x) as i8) -> the same through u8, which is what processors multiply signed weights with
std::optional<Value> make_activations_unsigned(Builder& b, const Match<Dequantize>& dequantize) {
  const std::optional<Grid> grid = grid_of(dequantize.inputs);
  return grid && grid->dtype == DType::kI8 ? through_other_sign(b, dequantize.input(0), *grid) : std::nullopt;
}

// Likewise, to i8 where that makes the zero point zero, so that padding is free. Other grids become u8, to which a GPU
// converts faster.
std::optional<Value> choose_sign_of_activations(Builder& b, const Match<Dequantize>& dequantize) {
  const std::optional<Grid> grid = grid_of(dequantize.inputs);
  if (!grid || (grid->dtype == DType::kI8 ? grid->zero_point == 0 : grid->zero_point != kHalfByteRange))
    return std::nullopt;
  return through_other_sign(b, dequantize.input(0), *grid);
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
  for (double& zero_point : result.zero_points) zero_point -= values.dtype() == DType::kU8 ? kHalfByteRange : 0;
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

/// Whether a convolution with one input channel in each group is one that the CPU's depthwise kernel does exactly.
bool is_byte_depthwise(const Conv& conv, const Ints& weights) {
  constexpr int64_t kMostTaps = 256;
  return conv.window.rank() <= 2 && weights.front() == conv.groups &&
         checked_product(weights) / conv.groups <= kMostTaps;
}

// gemm(dequantize(x), dequantize(w)) -> gemm(x, w) * scale + shift
//
// The sum of (x - p) (w - q) is sum(x w) - q sum(x) - p sum(w - q), and the last part is a constant.
std::optional<Value> multiply_integers(Builder& b, const Site& site) {
  const auto* conv = site.op.as<Conv>();
  if (conv == nullptr && !(site.op.is<MatMul>() && site.input(1).rank() == 2)) return std::nullopt;
  const Value input = before_cast(site.input(0));
  const std::optional<Grid> grid = dequantized_grid(input);
  const std::optional<ByteWeights> weights = grid ? as_byte_weights(before_cast(site.input(1))) : std::nullopt;
  if (!weights || site.type().dtype == DType::kF64) return std::nullopt;
  const Ints& shape = weights->values.shape();
  const int64_t depth = weights->values.element_count() / shape.front();
  const bool is_symmetric =
      std::all_of(weights->zero_points.begin(), weights->zero_points.end(), [](double q) { return q == 0; });
  const int64_t largest_term = int64_t{255} * (is_symmetric ? 128 : 255);
  if (depth > std::numeric_limits<std::int32_t>::max() / largest_term ||
      (conv != nullptr && conv->groups != 1 &&
       !(is_symmetric && (shape.back() != 1 || is_byte_depthwise(*conv, shape))))) {
    return std::nullopt;
  }

  const Value bytes = input.operand(0);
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
  const Value scaled = b.cast(sums, DType::kF32) * by_channel(DType::kF32, scales);
  return b.cast(scaled + by_channel(DType::kF32, shifts), site.type().dtype);
}

std::optional<Value> multiply_on_tensor_cores(Builder& b, const Site& site) {
  const auto* conv = site.op.as<Conv>();
  const bool fits = conv != nullptr ? conv->window.rank() <= 2 : site.op.is<MatMul>();
  return fits && provably(divisible(site.input(1).shape().back(), 2)) ? multiply_integers(b, site) : std::nullopt;
}

// gemm(dequantize(x), dequantize(w)) -> gemm(dequantize(x), constant), for those that were not taken as
// bytes, such as depthwise ones on a GPU. The fast float kernels need constant weights.
std::optional<Value> dequantize_weights_once(Builder& b, const Site& site) {
  // A float copy of more would undo too much of the memory that quantising saves.
  constexpr int64_t kMostWeights = 1 << 20;
  if (!is_gemm(site.op) || !dequantized_grid(before_cast(site.input(0)))) return std::nullopt;
  const Value w = before_cast(site.input(1));
  if (w.produced_by<Dequantize>() == nullptr || !are_constants(operands_of(w)) ||
      w.operand(0).constant()->element_count() > kMostWeights) {
    return std::nullopt;
  }
  return b.add(site.op, {site.input(0), b.cast(Dequantize{}.expand(b, operands_of(w)), site.input(1).dtype())});
}

}  // namespace

Rules integer_gemm_rules() {
  return {TEMPER_RULE(widen_quantize), TEMPER_RULE(widen_dequantize), TEMPER_RULE(make_activations_unsigned),
          TEMPER_RULE(multiply_integers), TEMPER_RULE(dequantize_weights_once)};
}

Rules tensor_core_gemm_rules() {
  return {TEMPER_RULE(widen_quantize), TEMPER_RULE(widen_dequantize), TEMPER_RULE(choose_sign_of_activations),
          TEMPER_RULE(multiply_on_tensor_cores), TEMPER_RULE(dequantize_weights_once)};
}

}  // namespace temper
