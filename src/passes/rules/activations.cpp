#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace temper {
namespace {

using enum ScalarOp;

// ---- Norms and softmax

struct Reduction {
  Value input;
  Axes axes;
};

std::optional<Reduction> as_reduction(Value value, Combine combine) {
  const auto* reduce = value.produced_by<Reduce>();
  if (reduce == nullptr || reduce->combine != combine) return std::nullopt;
  return Reduction{value.operand(0), reduce->axes};
}

/// Whether `value` is the float `count`, which may be symbolic.
bool is_count(Value value, const Dim& count) {
  while (is_map(value, kCast) || value.produced_by<Reshape>() != nullptr) value = value.operand(0);
  return value.dims() == std::vector{count};
}

std::optional<Reduction> as_mean(Value value) {
  // The mean of narrow floats is divided in f32.
  if (is_map(value, kCast) && is_narrow_float(value.dtype())) value = value.operand(0);
  if (!is_map(value, kDiv) && !is_map(value, kMul)) return std::nullopt;
  std::optional<Reduction> sum = as_reduction(value.operand(0), Combine::kSum);
  if (!sum || !is_float(value.dtype())) return std::nullopt;
  const Dim count = element_count(permute(sum->input.shape(), sum->axes));
  const std::optional<WithNumber> scaled = as_scaled(value);
  // Tighter than `is_about`, to tell a mean from an unbiased variance over a long axis.
  const bool divides_by_count =
      scaled ? count.is_constant() && std::abs(scaled->number * static_cast<double>(count.value()) - 1) < 2e-7
             : is_map(value, kDiv) && is_count(value.operand(1), count);
  if (!divides_by_count) return std::nullopt;
  if (is_map(sum->input, kCast) && is_narrow_float(sum->input.operand(0).dtype())) sum->input = sum->input.operand(0);
  return sum;
}

/// `x / sqrt(power)`, or `x * rsqrt(power)` in either order.
struct OverRoot {
  Value x;
  Value power;
};

std::optional<OverRoot> as_over_root(const Match<Map>& map) {
  if (map.op.op == kDiv && is_map(map.input(1), kSqrt)) return OverRoot{map.input(0), map.input(1).operand(0)};
  for (int side = 0; side < 2 && map.op.op == kMul; ++side) {
    if (is_map(map.input(side), kRsqrt)) return OverRoot{map.input(1 - side), map.input(side).operand(0)};
  }
  return std::nullopt;
}

// x / sqrt(mean(x * x) + epsilon) -> rms_norm(x)
std::optional<Value> recognise_rms_norm(Builder& b, const Match<Map>& map) {
  const std::optional<OverRoot> quotient = as_over_root(map);
  if (!quotient) return std::nullopt;
  const WithNumber power = as_shifted(quotient->power).value_or(WithNumber{quotient->power, 0});
  const std::optional<Reduction> mean = as_mean(power.base);
  if (!mean || power.number < 0 || !is_map(mean->input, kMul)) return std::nullopt;
  if (operands_of(mean->input) != Values{quotient->x, quotient->x}) return std::nullopt;
  return b.add(RmsNorm{mean->axes, power.number}, {quotient->x});
}

// rms_norm(x - mean(x)) -> layer_norm(x)
std::optional<Value> recognise_layer_norm(Builder& b, const Match<RmsNorm>& norm) {
  if (!is_map(norm.input(0), kSub)) return std::nullopt;
  const Value x = norm.input(0).operand(0);
  const std::optional<Reduction> mean = as_mean(norm.input(0).operand(1));
  if (!mean || mean->input != x || mean->axes != norm.op.axes) return std::nullopt;
  return b.add(LayerNorm{norm.op.axes, norm.op.epsilon}, {x});
}

/// `x`, if `value` is `x - max(x)` along that axis.
std::optional<Value> without_peak_shift(Value value, int axis) {
  if (!is_map(value, kSub)) return std::nullopt;
  const std::optional<Reduction> peak = as_reduction(value.operand(1), Combine::kMax);
  if (!peak || peak->input != value.operand(0) || peak->axes != Axes{axis}) return std::nullopt;
  return peak->input;
}

// e / sum(e) -> softmax(x), where e is exp(x - max(x)). Without the shift, a row of very low scores is 0 / 0.
std::optional<Value> recognise_softmax(Builder& b, const Match<Map>& map) {
  if (map.op.op != kDiv || !is_map(map.input(0), kExp)) return std::nullopt;
  const std::optional<Reduction> sum = as_reduction(map.input(1), Combine::kSum);
  if (!sum || sum->input != map.input(0) || sum->axes.size() != 1) return std::nullopt;
  const std::optional<Value> x = without_peak_shift(map.input(0).operand(0), sum->axes.front());
  return x ? std::optional(b.add(Softmax{sum->axes.front()}, {*x})) : std::nullopt;
}

// softmax(x - max(x)) -> softmax(x)
std::optional<Value> drop_softmax_shift(Builder& b, const Match<Softmax>& softmax) {
  const std::optional<Value> x = without_peak_shift(softmax.input(0), softmax.op.axis);
  return x && !softmax.op.zero_masked_rows ? std::optional(b.add(softmax.op, {*x})) : std::nullopt;
}

// ---- GELU

/// Coefficients, from the constant term up.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply(const Cubic& p, const Cubic& q) {
  Cubic product{};
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) {
      if (p[i] * q[j] == 0) continue;
      if (i + j >= 4) return std::nullopt;
      product[i + j] += p[i] * q[j];
    }
  }
  return product;
}

/// `value` as a polynomial in `x`, however its sums and products are arranged.
std::optional<Cubic> as_cubic(Value value, Value x, int depth_left = 7) {
  if (value == x) return Cubic{0, 1, 0, 0};
  if (value.scalar()) return Cubic{*value.scalar(), 0, 0, 0};
  const bool is_sum = is_map(value, kAdd);
  const std::optional<WithNumber> scaled = as_scaled(value);
  if (depth_left == 0 || (!is_sum && !scaled && !is_map(value, kMul))) return std::nullopt;
  std::optional<Cubic> p = as_cubic(value.operand(0), x, depth_left - 1);
  if (!p) return std::nullopt;
  const std::optional<Cubic> q =
      scaled ? Cubic{scaled->number, 0, 0, 0} : as_cubic(value.operand(1), x, depth_left - 1);
  if (!q) return std::nullopt;
  if (!is_sum) return multiply(*p, *q);
  for (int i = 0; i < 4; ++i) (*p)[i] += (*q)[i];
  return p;
}

/// Which GELU `x / 2 * gate` is.
std::optional<ScalarOp> gelu_kind(Value x, Value gate) {
  const std::optional<WithNumber> shifted = as_shifted(gate);
  if (!shifted || shifted->number != 1) return std::nullopt;
  const bool is_exact = is_map(shifted->base, kErf);
  if (!is_exact && !is_map(shifted->base, kTanh)) return std::nullopt;
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Cubic wanted = is_exact ? Cubic{0, 1 / std::numbers::sqrt2, 0, 0} : Cubic{0, slope, 0, 0.044715 * slope};
  const std::optional<Cubic> found = as_cubic(shifted->base.operand(0), x);
  const auto agree = [&](double a, double b) { return is_about(a, b, x.dtype()); };
  if (!found || !std::equal(found->begin(), found->end(), wanted.begin(), agree)) return std::nullopt;
  return is_exact ? kGelu : kGeluTanh;
}

std::optional<Value> gelu_of_factors(Builder& b, Value first, Value second) {
  if (const auto kind = gelu_kind(first, second)) return b.map(*kind, {first});
  if (const auto kind = gelu_kind(second, first)) return b.map(*kind, {second});
  return std::nullopt;
}

// x * (1 + erf(x / sqrt 2)) / 2 -> gelu(x), with the half on any factor, and likewise for the form with tanh
std::optional<Value> recognise_gelu(Builder& b, const Match<Map>& map) {
  if (map.op.op != kMul && map.op.op != kDiv) return std::nullopt;
  if (map.input(1).scalar() == (map.op.op == kMul ? 0.5 : 2.0) && is_map(map.input(0), kMul)) {
    return gelu_of_factors(b, map.input(0).operand(0), map.input(0).operand(1));
  }
  for (int side = 0; side < 2 && map.op.op == kMul; ++side) {
    const std::optional<WithNumber> half = as_scaled(map.input(side));
    if (!half || half->number != 0.5) continue;
    if (const auto gelu = gelu_of_factors(b, half->base, map.input(1 - side))) return gelu;
  }
  return std::nullopt;
}

}  // namespace

Rules activation_rules() {
  return {TEMPER_RULE(recognise_rms_norm), TEMPER_RULE(recognise_layer_norm), TEMPER_RULE(recognise_softmax),
          TEMPER_RULE(drop_softmax_shift), TEMPER_RULE(recognise_gelu)};
}

}  // namespace temper
