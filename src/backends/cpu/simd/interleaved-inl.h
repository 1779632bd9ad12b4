// Arithmetic on several vectors in lockstep. A transcendental function is one long chain of dependent operations, of
// which a processor's scheduler can hold only about two. Interleaving four makes it about three times as fast.
#if defined(TEMPER_SIMD_INTERLEAVED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEMPER_SIMD_INTERLEAVED_INL_H
#undef TEMPER_SIMD_INTERLEAVED_INL_H
#else
#define TEMPER_SIMD_INTERLEAVED_INL_H
#endif

#include "backends/cpu/simd/destination-inl.h"

/// Marks a lambda that works on vectors.
#define TEMPER_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {

inline constexpr int kInterleaved = 4;

struct Interleaved {
  Vector parts[kInterleaved];

  /// From `make(i)` for each part.
  template <class Make>
  static HWY_INLINE Interleaved of(const Make& make) {
    Interleaved result;
    TEMPER_UNROLL for (int i = 0; i < kInterleaved; ++i) result.parts[i] = make(i);
    return result;
  }
  HWY_INLINE Vector operator[](int i) const { return parts[i]; }
};

/// The coefficients start with the constant one.
template <class... Rest>
HWY_INLINE Interleaved polynomial(const Interleaved& x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Interleaved::of([&](int /*i*/) TEMPER_INLINE_LAMBDA { return splat(first); });
  } else {
    const Interleaved higher = polynomial(x, rest...);
    return Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return hn::MulAdd(higher[i], x[i], splat(first)); });
  }
}

/// A power of two, as the product of a part near 1 and a whole power, so that a caller can fuse the multiplication.
struct Power {
  Interleaved near;
  Interleaved whole;
};

/// Adding it rounds a small number to a whole one, and leaves that in the lowest bits, with the bias of an exponent.
inline constexpr float kExponentRounder = 0x1.8p23F + 127;

HWY_INLINE Interleaved whole_power(const Interleaved& rounded) {
  return Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA {
    return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), rounded[i])));
  });
}

/// `2^(factor x)`, for an exponent from -126 to 127. It is off by 2e-7, and by what rounding `factor` has cost.
HWY_INLINE Power exp2_of_product(const Interleaved& x, float factor) {
  const Vector rounder = splat(kExponentRounder);
  const auto rounded =
      Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return hn::MulAdd(x[i], splat(factor), rounder); });
  const auto n = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return rounded[i] - rounder; });
  const auto r = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return hn::MulSub(x[i], splat(factor), n[i]); });
  return {polynomial(r, 1.F, 0.693146977F, 0.240222418F, 0.05550734F, 0.00967153423F, 0.00132647001F),
          whole_power(rounded)};
}

/// `e^-x`, for `x` from -87 to 87. It is off by 2e-7.
HWY_INLINE Power exp_of_negated(const Interleaved& x) {
  const Vector rounder = splat(kExponentRounder);
  const auto rounded = Interleaved::of(
      [&](int i) TEMPER_INLINE_LAMBDA { return hn::NegMulAdd(x[i], splat(std::numbers::log2e_v<float>), rounder); });
  const auto n = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return rounded[i] - rounder; });
  // x + n ln 2, with ln 2 in two parts of which the first multiplies exactly.
  auto r = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return hn::MulAdd(n[i], splat(0.693359375F), x[i]); });
  r = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return hn::MulAdd(n[i], splat(-2.12194440e-4F), r[i]); });
  return {polynomial(r, 1.F, -0.999999707F, 0.499991488F, -0.16667637F, 0.0418980228F, -0.00829029779F),
          whole_power(rounded)};
}

}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
