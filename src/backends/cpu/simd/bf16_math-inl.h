// Vector functions for results that will be rounded to bf16, and so need only be good to 1e-4.
#if defined(TEMPER_SIMD_BF16_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEMPER_SIMD_BF16_MATH_INL_H
#undef TEMPER_SIMD_BF16_MATH_INL_H
#else
#define TEMPER_SIMD_BF16_MATH_INL_H
#endif

#include "backends/cpu/simd/interleaved-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {

/// `2^x` for any `x`, or zero below `least`. Underflowing is slow on some processors, so those lanes are left out.
HWY_INLINE Interleaved rough_exp2(const Interleaved& x, float least = -126) {
#if HWY_TARGET == HWY_AVX3
  constexpr int kRoundDownQuietly = 9;
  const auto fraction = Interleaved::of(
      [&](int i) TEMPER_INLINE_LAMBDA { return Vector{_mm512_reduce_ps(x[i].raw, kRoundDownQuietly)}; });
#else
  const auto bounded =
      Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return at_most(at_least(x[i], splat(least)), splat(200)); });
  const auto fraction = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return bounded[i] - hn::Floor(bounded[i]); });
#endif
  const Interleaved near = polynomial(fraction, 1.F, 0.695117009F, 0.227644002F, 0.0770679509F);
  return Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA {
#if HWY_TARGET == HWY_AVX3
    const __mmask16 is_kept = _mm512_cmp_ps_mask(x[i].raw, splat(least).raw, _CMP_NLT_UQ);
    return Vector{_mm512_maskz_scalef_ps(is_kept, near[i].raw, x[i].raw)};
#else
    return hn::IfThenZeroElse(hn::Lt(x[i], splat(least)), scale_by_power_of_two(near[i], hn::Floor(bounded[i])));
#endif
  });
}

HWY_INLINE Vector rough_reciprocal(Vector x) {
  return HWY_TARGET == HWY_AVX3 ? hn::ApproximateReciprocal(x) : splat(1) / x;
}

/// Each lane gets `first` in its lower half and `second` in its upper one. Ties round away from zero, which is three
/// instructions cheaper than to even.
HWY_INLINE Vector bf16_pair(Vector first, Vector second) {
  constexpr hn::RebindToUnsigned<Floats> kBits;
  const auto half_step = hn::Set(kBits, 0x8000);
  return hn::BitCast(kFloats, hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(kBits, first) + half_step),
                                        hn::BitCast(kBits, second) + half_step, hn::Set(kBits, 0xFFFF0000)));
}

}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
