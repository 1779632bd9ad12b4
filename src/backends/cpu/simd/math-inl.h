// Vector functions of f32 that are good to a few units in the last place over the whole domain, and give what the C
// library gives for NaN and the infinities. The polynomials are minimax fits of the relative error.
#if defined(TEMPER_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEMPER_SIMD_MATH_INL_H
#undef TEMPER_SIMD_MATH_INL_H
#else
#define TEMPER_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector splat(float x) { return hn::Set(kFloats, x); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector x, float* to) { hn::StoreU(x, kFloats, to); }

/// These touch only the first `count` elements; one of `kLanes` or more means all.
HWY_INLINE Vector load(const float* from, int64_t count) {
  return HWY_LIKELY(count >= kLanes) ? load(from) : hn::LoadN(kFloats, from, count);
}
HWY_INLINE void store(Vector x, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return store(x, to);
  hn::StoreN(x, kFloats, to, count);
}

// NaN is preserved. On x86, the maximum and the minimum give their second operand if either is NaN.
HWY_INLINE Vector at_least(Vector x, Vector low) {
  return HWY_ARCH_X86 ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}
HWY_INLINE Vector at_most(Vector x, Vector high) {
  return HWY_ARCH_X86 ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}
HWY_INLINE Vector add(Vector a, Vector b) { return a + b; }
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

/// The coefficients start with the constant one.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// `x * 2^n`, for a whole `n` of at most 250 either way.
HWY_INLINE Vector scale_by_power_of_two(Vector x, Vector n) {
#if HWY_TARGET == HWY_AVX3
  return hn::MulByFloorPow2(x, n);
#else
  // In two halves, since 2^n itself may be out of range.
  const hn::RebindToSigned<Floats> ints;
  const auto whole = hn::ConvertInRangeTo(ints, n);
  const auto half = hn::ShiftRight<1>(whole);
  const auto bias = hn::Set(ints, 127);
  return x * hn::BitCast(kFloats, hn::ShiftLeft<23>(half + bias)) *
         hn::BitCast(kFloats, hn::ShiftLeft<23>(whole - half + bias));
#endif
}

/// For `x` from -104 to 89, and NaN.
HWY_INLINE Vector exp_in_range(Vector x) {
  const Vector rounder = splat(0x1.8p23F);
  const Vector n = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder) - rounder;
  // x - n ln 2, with ln 2 in two parts of which the first multiplies exactly.
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  const Vector near = polynomial(r, 1.F, 1.F, 0.5F, 0.166665771F, 0.0416668539F, 0.00836317389F, 0.00139012899F);
  return scale_by_power_of_two(near, n);
}

/// Zero below `least`. Underflowing is slow on some processors, so those lanes are set aside first.
HWY_INLINE Vector exp_or_zero(Vector x, float least = -104) {
  const auto vanishes = hn::Lt(x, splat(least));
  return hn::IfThenZeroElse(vanishes, exp_in_range(hn::IfThenZeroElse(vanishes, x)));
}

HWY_INLINE Vector exp(Vector x) { return exp_or_zero(at_most(x, splat(89))); }

HWY_INLINE Vector log(Vector x) {
  const hn::RebindToSigned<Floats> ints;
  const auto is_subnormal = hn::Lt(x, splat(std::numeric_limits<float>::min()));
  const auto bits = hn::BitCast(ints, hn::IfThenElse(is_subnormal, x * splat(0x1p23F), x));
  // x = m 2^e with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh(s) with s = (m - 1) / (m + 1).
  const auto exponent = hn::ShiftRight<23>(bits - hn::BitCast(ints, splat(std::numbers::sqrt2_v<float> / 2)));
  const Vector m = hn::BitCast(kFloats, bits - hn::ShiftLeft<23>(exponent));
  const Vector e = hn::ConvertTo(kFloats, exponent) - hn::IfThenElseZero(is_subnormal, splat(23));
  const Vector s = (m - splat(1)) / (m + splat(1));
  const Vector log_m = s * polynomial(s * s, 2.F, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
  const Vector ordinary = hn::MulAdd(e, splat(std::numbers::ln2_v<float>), log_m);
  const Vector special =
      hn::IfThenElse(hn::Eq(x, splat(0)), splat(-kInfinity), hn::IfThenElse(hn::Lt(x, splat(0)), hn::NaN(kFloats), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, splat(0)), hn::Lt(x, splat(kInfinity))), ordinary, special);
}

HWY_INLINE Vector expm1(Vector x) {
  const Vector near = x * polynomial(x, 1.F, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040, 1.F / 40320);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5F)), near, exp(x) - splat(1));
}

// The ratio makes up for what adding 1 rounded away.
HWY_INLINE Vector log1p(Vector x) {
  const Vector sum = x + splat(1);
  const auto is_own_result = hn::Or(hn::Eq(sum, splat(1)), hn::Eq(x, splat(kInfinity)));
  return hn::IfThenElse(is_own_result, x, log(sum) * (x / (sum - splat(1))));
}

/// For `x` from 1 to 2^100.
HWY_INLINE Vector reciprocal(Vector x) {
#if HWY_TARGET == HWY_AVX3
  // The estimate has 14 bits, which one step of Newton's method doubles.
  const Vector estimate = hn::ApproximateReciprocal(x);
  return hn::MulAdd(hn::NegMulAdd(x, estimate, splat(1)), estimate, estimate);
#else
  return splat(1) / x;
#endif
}

HWY_INLINE Vector exp_of_negative(Vector x) { return exp_in_range(at_least(x, splat(-104))); }

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  const Vector large = reciprocal(splat(1) + small);
  return hn::IfThenElse(hn::Lt(x, splat(0)), small * large, large);
}

HWY_INLINE Vector silu(Vector x) { return x * sigmoid(x); }

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near =
      size * polynomial(x * x, 1.F, -0.333333303F, 0.133329137F, -0.0538737801F, 0.0211103082F, -0.00626827421F);
  const Vector far = splat(1) - splat(2) / (exp(size + size) + splat(1));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(0.6F)), near, far), x);
}

/// `normal_tail(x) / (t e^(-x^2 / 2))`, for `t = 1 / (1 + 0.3 x)`.
template <class V>
HWY_INLINE V mills_polynomial(const V& t) {
  return polynomial(t, 0.119632016F, 0.120712005F, 0.100176765F, 0.127689081F, -0.0520289468F, 0.204551298F,
                    -0.156155278F, 0.0354229783F);
}

/// The standard normal distribution's mass above `x >= 0`, given `x^2 / 2` too.
HWY_INLINE Vector normal_tail(Vector x, Vector half_square) {
  const Vector t = reciprocal(hn::MulAdd(at_most(x, splat(15)), splat(0.3F), splat(1)));
  return exp_of_negative(hn::Neg(half_square)) * t * mills_polynomial(t);
}

HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = size * polynomial(x * x, 1.12837915F, -0.376125232F, 0.112821404F, -0.0267788917F, 0.00501193399F,
                                        -0.000609019593F);
  const Vector far = hn::NegMulAdd(splat(2), normal_tail(size * splat(std::numbers::sqrt2_v<float>), x * x), splat(1));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(0.9F)), near, far), x);
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x), x * x * splat(0.5F));
  return x * hn::IfThenElse(hn::Lt(x, splat(0)), tail, splat(1) - tail);
}

inline constexpr float kGeluTanhFactor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr float kGeluTanhCubic = 0.044715F;

// (1 + tanh u) / 2 = sigmoid(2 u), which does not cancel for negative u.
HWY_INLINE Vector gelu_tanh(Vector x) {
  return x * sigmoid(x * polynomial(x * x, kGeluTanhFactor, kGeluTanhFactor * kGeluTanhCubic));
}

}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
