// Vectors of f32 to and from the bits of 16-bit floats.
#if defined(TEMPER_SIMD_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEMPER_SIMD_NARROW_INL_H
#undef TEMPER_SIMD_NARROW_INL_H
#else
#define TEMPER_SIMD_NARROW_INL_H
#endif

#include "backends/cpu/simd/math-inl.h"

// Highway's emulation of f16, for targets without instructions for it, has no infinities or NaN.
#undef TEMPER_CONVERTS_F16
#define TEMPER_CONVERTS_F16 (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64)

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {

inline constexpr hn::Rebind<uint16_t, Floats> kNarrowBits;
using NarrowBits = hn::Vec<hn::Rebind<uint16_t, Floats>>;

HWY_INLINE Vector from_bf16(NarrowBits bits) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Floats>(), bits)));
}

HWY_INLINE NarrowBits to_bf16(Vector x) {
  const hn::RebindToUnsigned<Floats> words;
  const auto bits =
      hn::BitCast(words, hn::IfThenElse(hn::IsNaN(x), hn::BitCast(kFloats, hn::Set(words, 0x7FC00000)), x));
  const auto to_even = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  return hn::TruncateTo(kNarrowBits, hn::ShiftRight<16>(bits + hn::Set(words, 0x7FFF) + to_even));
}

#if TEMPER_CONVERTS_F16
HWY_INLINE Vector from_f16(NarrowBits bits) {
  return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
}
HWY_INLINE NarrowBits to_f16(Vector x) {
  return hn::BitCast(kNarrowBits, hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), x));
}
#endif

}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
