// Element types as they are in memory, and the wider types that arithmetic is done in. `widen` and `narrow` convert
// between the two, and packs move several elements at once.
#pragma once

#include "backends/cuda/device/prelude.cuh"

#define CONVERTS_FP8 (__CUDA_ARCH__ >= 900 || (__CUDA_ARCH__ >= 890 && COMPILER_VERSION >= 1201))

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct boolean {
  u8 bits;
};
template <class Wide, int kBits>
struct SmallInteger {
  u8 bits;
};

/// What the largest exponent means.
enum class Specials { kIeee, kAllOnesIsNan, kNegativeZeroIsNan, kNone };

template <int kExponentBits, int kMantissaBits, int kBias, Specials kSpecials>
struct SmallFloat {
  u8 bits;
};
/// A power of two, without a sign or a zero.
struct f8e8m0 {
  u8 bits;
};

using f8e4m3fn = SmallFloat<4, 3, 7, Specials::kAllOnesIsNan>;
using f8e4m3fnuz = SmallFloat<4, 3, 8, Specials::kNegativeZeroIsNan>;
using f8e5m2 = SmallFloat<5, 2, 15, Specials::kIeee>;
using f8e5m2fnuz = SmallFloat<5, 2, 16, Specials::kNegativeZeroIsNan>;
using f4e2m1 = SmallFloat<2, 1, 1, Specials::kNone>;
using i4 = SmallInteger<i8, 4>;
using u4 = SmallInteger<u8, 4>;
using i2 = SmallInteger<i8, 2>;
using u2 = SmallInteger<u8, 2>;

/// An E4M3 or u8 element in memory, to which any f32 is assigned as the nearest value that it can hold.
template <class T>
struct Saturating {
  T element;
};

/// An f16 element in memory, to which a negative f32 is assigned as zero. The conversion does that ReLU for nothing.
struct Rectified {
  f16 element;
};

namespace float_bits {

constexpr u32 kInfinity = 0x7f800000;
constexpr u32 kNan = 0x7fc00000;

DEVICE f32 power_of_two(int exponent) { return bit_cast<f32>(u32(exponent + 127) << 23); }

template <int kExponentBits, int kMantissaBits, int kBias, Specials kSpecials>
struct Format {
  static constexpr u32 kSign = 1 << (kExponentBits + kMantissaBits);
  static constexpr u32 kAllOnes = kSign - 1;
  static constexpr u32 kTopExponent = kAllOnes >> kMantissaBits << kMantissaBits;
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr u32 kRebias = u32(127 - kBias) << 23;

  static DEVICE f32 decode(u32 bits) {
    const u32 magnitude = bits & kAllOnes;
    u32 result = (magnitude << kDropped) + kRebias;
    if (magnitude >> kMantissaBits == 0) result = bit_cast<u32>(magnitude * power_of_two(1 - kBias - kMantissaBits));
    if (kSpecials == Specials::kIeee && magnitude >= kTopExponent) result = magnitude > kTopExponent ? kNan : kInfinity;
    if (kSpecials == Specials::kAllOnesIsNan && magnitude == kAllOnes) result = kNan;
    if (kSpecials == Specials::kNegativeZeroIsNan && bits == kSign) result = kNan;
    return bit_cast<f32>(result | ((bits & kSign) != 0 ? 0x80000000 : 0));
  }

  static DEVICE u32 encode(f32 value) {
    const u32 sign = bit_cast<u32>(value) >> 31 != 0 ? kSign : 0;
    const u32 source = bit_cast<u32>(value) & 0x7fffffff;
    u32 magnitude;
    if (source < kRebias + (1 << 23)) {
      magnitude = u32(rintf(fabsf(value) * power_of_two(kBias + kMantissaBits - 1)));
    } else {
      const u32 rebiased = source - kRebias;
      magnitude = (rebiased + (1 << (kDropped - 1)) - 1 + (rebiased >> kDropped & 1)) >> kDropped;
    }
    const bool is_nan = source > kInfinity;
    if (kSpecials == Specials::kIeee) {
      return sign | (is_nan ? kTopExponent | 1 << (kMantissaBits - 1) : lesser(magnitude, u32(kTopExponent)));
    }
    if (kSpecials == Specials::kNegativeZeroIsNan)
      return magnitude > kAllOnes ? kSign : magnitude ? sign | magnitude : 0;
    if (kSpecials == Specials::kNone && is_nan) return kSign;
    return sign | lesser(magnitude, u32(kAllOnes));
  }
};

using Half = Format<5, 10, 15, Specials::kIeee>;

}  // namespace float_bits

template <class T>
DEVICE T widen(T element) {
  return element;
}
DEVICE bool widen(boolean element) { return element.bits != 0; }
DEVICE f32 widen(bf16 element) { return bit_cast<f32>(u32(element.bits) << 16); }
DEVICE f32 widen(f16 element) {
#ifdef __CUDA_ARCH__
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(element.bits));
  return result;
#else
  return float_bits::Half::decode(element.bits);
#endif
}
DEVICE f32 widen(f8e8m0 element) {
  if (element.bits == 0xff) return bit_cast<f32>(u32(float_bits::kNan));
  return bit_cast<f32>(element.bits == 0 ? u32(1) << 22 : u32(element.bits) << 23);
}
template <int kExponentBits, int kMantissaBits, int kBias, Specials kSpecials>
DEVICE f32 widen(SmallFloat<kExponentBits, kMantissaBits, kBias, kSpecials> element) {
  return float_bits::Format<kExponentBits, kMantissaBits, kBias, kSpecials>::decode(element.bits);
}
#if CONVERTS_FP8
DEVICE f32 widen(f8e4m3fn element) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(element.bits)));
  return widen(f16{u16(pair)});
}
#endif
template <class Wide, int kBits>
DEVICE Wide widen(SmallInteger<Wide, kBits> element) {
  return Wide(Wide(element.bits << (8 - kBits)) >> (8 - kBits));
}

template <class T>
DEVICE void assign(T& element, T value) {
  element = value;
}
DEVICE void assign(boolean& element, bool value) { element.bits = value; }
DEVICE void assign(f16& element, f32 value) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(element.bits) : "f"(value));
#else
  element.bits = u16(float_bits::Half::encode(value));
#endif
}
DEVICE void assign(Rectified& to, f32 value) { assign(to.element, value < 0 ? 0.0f : value); }
DEVICE void assign(bf16& element, f32 value) {
  const u32 bits = bit_cast<u32>(value);
  element.bits = u16(value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
DEVICE void assign(f8e8m0& element, f32 value) {
  const u32 bits = bit_cast<u32>(value);
  element.bits = !(value > 0) ? 0xff : bits < 0x600000 ? 0 : u8((bits + 0x400000) >> 23);
}
template <int kExponentBits, int kMantissaBits, int kBias, Specials kSpecials>
DEVICE void assign(SmallFloat<kExponentBits, kMantissaBits, kBias, kSpecials>& element, f32 value) {
  element.bits = u8(float_bits::Format<kExponentBits, kMantissaBits, kBias, kSpecials>::encode(value));
}
DEVICE void assign(Saturating<f8e4m3fn>& to, f32 value) {
  assign(to.element, fabsf(value) > 448 ? (value < 0 ? -448.0f : 448.0f) : value);
}
DEVICE void assign(Saturating<u8>& to, f32 value) { to.element = u8(rintf(fminf(fmaxf(value, 0), 255))); }
template <class Wide, int kBits, class Integer>
DEVICE void assign(SmallInteger<Wide, kBits>& element, Integer value) {
  element.bits = u8(value & ((1 << kBits) - 1));
}

template <class T, class Wide>
DEVICE T narrow(Wide value) {
  T element;
  assign(element, value);
  return element;
}

namespace packing {

template <int kBytes>
struct Word {
  using Type = u32;
};
template <>
struct Word<2> {
  using Type = u16;
};
template <>
struct Word<1> {
  using Type = u8;
};

template <class T, class Wide>
DEVICE void assign_pair(T* elements, Wide first, Wide second) {
  assign(elements[0], first);
  assign(elements[1], second);
}
#if __CUDA_ARCH__ >= 800
DEVICE void assign_pair(f16* elements, f32 first, f32 second) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  memcpy(elements, &pair, 4);
}
DEVICE void assign_pair(Rectified* elements, f32 first, f32 second) {
  u32 pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  memcpy(elements, &pair, 4);
}
DEVICE void assign_pair(bf16* elements, f32 first, f32 second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  memcpy(elements, &pair, 4);
}
#endif
#if CONVERTS_FP8
DEVICE void assign_pair(Saturating<f8e4m3fn>* elements, f32 first, f32 second) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  memcpy(elements, &pair, 2);
}
#endif

template <class T, class Wide>
DEVICE void assign_four(T* elements, const Wide* values) {
  assign_pair(elements, values[0], values[1]);
  assign_pair(elements + 2, values[2], values[3]);
}
#if __CUDA_ARCH__ >= 860
// The assembler makes one instruction of each packing and its two conversions.
DEVICE void assign_four(Saturating<u8>* elements, const f32* values) {
  u32 word = 0;
  FOR_EACH(pair, 2) {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
        : "+r"(word)
        : "r"(__float2int_rn(values[3 - 2 * pair])), "r"(__float2int_rn(values[2 - 2 * pair])));
  }
  memcpy(elements, &word, 4);
}
#endif

}  // namespace packing

/// A `Pack` in as few registers as its bytes need.
template <class T, int kCount>
struct Packed {
  using Word = typename packing::Word<sizeof(T) * kCount>::Type;
  Pack<Word, sizeof(T) * kCount / sizeof(Word)> words;
};

template <int kCount, class T>
DEVICE Packed<T, kCount> load_pack(const T* address) {
  return *reinterpret_cast<const Packed<T, kCount>*>(address);
}

template <class Wide, class T, int kCount>
DEVICE void unpack(Wide (&values)[kCount], const Pack<T, kCount>& elements) {
  FOR_EACH(lane, kCount) values[lane] = widen(elements[lane]);
}

template <class Wide, class T, int kCount>
DEVICE void unpack(Wide (&values)[kCount], const Packed<T, kCount>& packed) {
  unpack(values, bit_cast<Pack<T, kCount>>(packed));
}

template <class T, class Wide, int kCount>
DEVICE Packed<T, kCount> pack(const Wide (&values)[kCount]) {
  Pack<T, kCount> elements;
  if (kCount == 1) assign(elements[0], values[0]);
  if constexpr (kCount == 2) packing::assign_pair(elements.lanes, values[0], values[1]);
  FOR_EACH(four, kCount / 4) packing::assign_four(&elements[4 * four], &values[4 * four]);
  return bit_cast<Packed<T, kCount>>(elements);
}

template <class T>
DEVICE Saturating<T>* saturating(T* address) {
  return reinterpret_cast<Saturating<T>*>(address);
}

DEVICE Rectified* rectified(f16* address) { return reinterpret_cast<Rectified*>(address); }

template <class T, class Wide, int kCount>
DEVICE void store_pack(T* address, const Wide (&values)[kCount]) {
  *reinterpret_cast<Packed<T, kCount>*>(address) = pack<T>(values);
}

/// Stores `min(max(values, 0), cap)`. Clamping pairs of f16 takes a quarter of the instructions.
template <int kCount>
DEVICE void store_capped_relu(f16* address, const f32 (&values)[kCount], f32 cap) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kCount % 2 == 0) {
    const f32 caps[2] = {cap, cap};
    Packed<Rectified, kCount> rounded = pack<Rectified>(values);
    FOR_EACH(i, kCount / 2) asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(rounded.words[i]) : "r"(pack<f16>(caps).words[0]));
    *reinterpret_cast<Packed<Rectified, kCount>*>(address) = rounded;
    return;
  }
#endif
  f32 capped[kCount];
  FOR_EACH(lane, kCount) capped[lane] = values[lane] > cap ? cap : values[lane];
  store_pack(rectified(address), capped);
}
