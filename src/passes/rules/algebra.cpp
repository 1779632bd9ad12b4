// The only freedom taken with floats here is the sign of a zero, and the last bit of a power or reciprocal root.
#include <algorithm>
#include <cmath>
#include <limits>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace temper {
namespace {

using enum ScalarOp;

// c + x -> x + c
std::optional<Value> put_constant_last(Builder& b, const Match<Map>& map) {
  if (!info(map.op.op).is_commutative || map.input(0).constant() == nullptr || map.input(1).constant() != nullptr) {
    return std::nullopt;
  }
  return b.add(map.op, {map.input(1), map.input(0)});
}

std::optional<double> neutral_element(ScalarOp op, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (op == kAdd || op == kSub || op == kOr || op == kXor) return 0;
  if (op == kMul || op == kDiv || op == kPow || (op == kAnd && dtype == DType::kBool)) return 1;
  if (op == kMax && is_float(dtype)) return -kInfinity;
  if (op == kMin && is_float(dtype)) return kInfinity;
  return std::nullopt;
}

// x + 0, x * 1, x and true, ... -> x
std::optional<Value> drop_neutral_operand(Builder& /*b*/, const Match<Map>& map) {
  const std::optional<double> neutral = neutral_element(map.op.op, map.type().dtype);
  if (!neutral || map.input(1).scalar() != neutral) return std::nullopt;
  return map.input(0);
}

// x and false -> false, x or true -> true
std::optional<Value> decide_logic(Builder& b, const Match<Map>& map) {
  if (map.type().dtype != DType::kBool || (map.op.op != kAnd && map.op.op != kOr)) return std::nullopt;
  if (map.input(1).scalar() != (map.op.op == kOr ? 1.0 : 0.0)) return std::nullopt;
  return b.broadcast(map.input(1), map.type().shape);
}

// -(-x), not(not(x)) -> x
std::optional<Value> cancel_involution(Builder& /*b*/, const Match<Map>& map) {
  if ((map.op.op != kNeg && map.op.op != kNot) || !is_map(map.input(0), map.op.op)) return std::nullopt;
  return map.input(0).operand(0);
}

// max(max(x, c), c) -> max(x, c)
std::optional<Value> drop_repeated_bound(Builder& /*b*/, const Match<Map>& map) {
  if ((map.op.op != kMax && map.op.op != kMin) || !is_map(map.input(0), map.op.op)) return std::nullopt;
  if (map.input(0).operand(1) != map.input(1)) return std::nullopt;
  return map.input(0);
}

// select(true, x, y) -> x, select(c, x, x) -> x, select(not c, x, y) -> select(c, y, x)
std::optional<Value> simplify_select(Builder& b, const Match<Map>& map) {
  if (map.op.op != kSelect) return std::nullopt;
  const Value condition = map.input(0);
  if (condition.scalar() || map.input(1) == map.input(2)) {
    return b.broadcast(map.input(condition.scalar() == 0.0 ? 2 : 1), map.type().shape);
  }
  if (!is_map(condition, kNot)) return std::nullopt;
  return b.add(map.op, {condition.operand(0), map.input(2), map.input(1)});
}

/// Whether casting through `wide` is the same as casting straight from `narrow`, whatever the target.
bool is_transparent_widening(DType narrow, DType wide) {
  if (narrow == DType::kBool) return wide == DType::kF32 || (is_integer(wide) && bit_width(wide) >= 8);
  if (is_float(narrow)) return wide == DType::kF64 || (wide == DType::kF32 && is_narrow_float(narrow));
  return is_signed_integer(wide) && bit_width(wide) > bit_width(narrow) && is_signed_integer(narrow);
}

// cast(x, its own type) -> x, cast(widen(x), t) -> cast(x, t)
std::optional<Value> merge_casts(Builder& b, const Match<Map>& map) {
  if (map.op.op != kCast) return std::nullopt;
  const Value x = map.input(0);
  if (x.dtype() == map.op.to) return x;
  if (!is_map(x, kCast) || !is_transparent_widening(x.operand(0).dtype(), x.dtype())) return std::nullopt;
  return b.cast(x.operand(0), map.op.to);
}

/// Whether `x` is built so that it is neither below zero nor a negative zero, as a variance is.
bool is_never_negative(Value x, int depth_left = 8) {
  if (const std::optional<double> number = x.scalar()) return !std::signbit(*number);
  if (const auto sizes = x.dims())
    return std::ranges::all_of(*sizes, [](const Dim& size) { return size.bounds().min >= 0; });
  if (is_map(x, kAbs) || is_map(x, kExp) || (is_map(x, kMul) && x.operand(0) == x.operand(1)))
    return is_float(x.dtype());
  const bool keeps_sign = x.produced_by<Reduce>() != nullptr || x.produced_by<Reshape>() != nullptr ||
                          is_map(x, kCast) || is_map(x, kAdd) || is_map(x, kMul) || is_map(x, kDiv);
  return depth_left > 0 && keeps_sign && is_float(x.dtype()) &&
         std::ranges::all_of(operands_of(x), [&](Value operand) { return is_never_negative(operand, depth_left - 1); });
}

// pow(x, 2) -> x * x, pow(x, 3) -> x * x * x, pow(x, -1) -> 1 / x, pow(x, 0.5) -> sqrt(x), pow(x, -0.5) -> rsqrt(x)
std::optional<Value> expand_small_power(Builder& b, const Match<Map>& map) {
  if (map.op.op != kPow || !is_float(map.type().dtype)) return std::nullopt;
  const Value x = map.input(0);
  const std::optional<double> exponent = map.input(1).scalar();
  if (exponent == 2.0) return x * x;
  if (exponent == 3.0) return x * x * x;
  if (exponent == -1.0) return 1 / x;
  if (!exponent || std::abs(*exponent) != 0.5) return std::nullopt;
  const ScalarOp root = *exponent > 0 ? kSqrt : kRsqrt;
  if (is_never_negative(x)) return b.map(root, {x});
  // Unlike a root, a power takes minus infinity and minus zero as their opposites.
  return b.abs(b.map(root, {b.select(b.equal(x, -INFINITY), INFINITY, x)}));
}

// 1 / sqrt(x) -> rsqrt(x)
std::optional<Value> recognise_rsqrt(Builder& b, const Match<Map>& map) {
  if (map.op.op != kDiv || map.input(0).scalar() != 1.0 || !is_map(map.input(1), kSqrt)) return std::nullopt;
  return b.rsqrt(map.input(1).operand(0));
}

// reduce(x, axes of size 1) -> x
std::optional<Value> drop_trivial_reduction(Builder& /*b*/, const Match<Reduce>& reduce) {
  const Value x = reduce.input(0);
  const Axes& axes = reduce.op.axes;
  if (!std::all_of(axes.begin(), axes.end(), [&](int axis) { return x.dim(axis) == 1; })) return std::nullopt;
  return x;
}

}  // namespace

Rules algebra_rules() {
  return {TEMPER_RULE(put_constant_last),     TEMPER_RULE(drop_neutral_operand), TEMPER_RULE(decide_logic),
          TEMPER_RULE(cancel_involution),     TEMPER_RULE(drop_repeated_bound),  TEMPER_RULE(simplify_select),
          TEMPER_RULE(merge_casts),           TEMPER_RULE(expand_small_power),   TEMPER_RULE(recognise_rsqrt),
          TEMPER_RULE(drop_trivial_reduction)};
}

}  // namespace temper
