// A loader of group-quantised weights, which widens their codes in registers, straight into the fragments of mma.sync.
//
// The weights are packed in tiles of 16 columns and steps of 64 along K: see `quantized_packing.h`. A step is two
// blocks of 32, and a lane has eight codes of each block, for each of the columns `lane / 4` and `lane / 4 + 8`. They
// widen to `code - zero_point`, which f16 and bf16 hold exactly. The scale is left for the f32 sums.
#pragma once

#include "backends/cuda/device/elements.cuh"
#include "backends/cuda/kernels/device/ampere.cuh"

namespace kernels {

/// Two 16-bit floats in a word.
template <bool kIsBf16>
struct HalfPair {
  static constexpr bool kBf16 = kIsBf16;
  static constexpr int kMantissaBits = kIsBf16 ? 7 : 10;
  static constexpr int kBias = kIsBf16 ? 127 : 15;
  static constexpr u32 kBoth = 0x00010001;
  static constexpr u32 kSigns = 0x8000 * kBoth;

  static DEVICE constexpr u32 power_of_two(int exponent) { return (u32(kBias + exponent) << kMantissaBits) * kBoth; }

  static DEVICE u32 multiply_add(u32 a, u32 b, u32 c) {
    if constexpr (kIsBf16) {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    } else {
      asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    }
    return a;
  }

  /// `code - zero` for the codes that `mask` selects, which start at bit `place` of each half. Under the exponent that
  /// makes that bit count 1, they are `2^e + code`.
  static DEVICE u32 of_integers(u32 word, u32 mask, int place, u32 zero) {
    const u32 base = power_of_two(kMantissaBits - place);
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask << place), "r"(base));
    return multiply_add(word, power_of_two(0), (kSigns | base) + zero * (kBoth << place));
  }

  /// Small floats at the top of each half. Moved under the wider exponent, they are only too small by a power of two.
  template <int kExponentBits, int kBits>
  static DEVICE u32 of_minifloats(u32 tops) {
    constexpr u32 kMagnitudes = (((1U << (kBits - 1)) - 1) << (16 - kBits)) * kBoth;
    const u32 moved = (tops & kSigns) | (tops & kMagnitudes) >> (15 - kMantissaBits - kExponentBits);
    return multiply_add(moved, power_of_two(kBias + 1 - (1 << (kExponentBits - 1))), kSigns);
  }
};

// Each kind of code gives codes `2 i` and `2 i + 1` of a lane's eight as a `Pair`. In 4 bits they are nibbles `i` and
// `i + 4`.

struct Uint4Codes {
  static constexpr int kWords = 1;
  static constexpr u32 kDefaultZero = 8;
  template <class Pair>
  static DEVICE u32 pair(const u32* words, int i, u32 zero) {
    const int place = Pair::kBf16 ? 0 : i % 2 * 4;
    return Pair::of_integers(words[0] >> (4 * i - place), 0xf * Pair::kBoth, place, zero);
  }
};

struct Uint8Codes {
  static constexpr int kWords = 2;
  static constexpr u32 kDefaultZero = 128;
  template <class Pair>
  static DEVICE u32 pair(const u32* words, int i, u32 zero) {
    const u32 word = words[i / 2];
    if constexpr (Pair::kBf16) {  // Its mantissa is too short for a byte, so the subtraction is in f32.
      constexpr u32 kBase = 0x4b000000;
      u32 wide[2];
      FOR_EACH(j, 2) {
        wide[j] = bit_cast<u32>(bit_cast<f32>(__byte_perm(word, kBase, 0x7440 + i % 2 * 2 + j)) -
                                bit_cast<f32>(kBase + zero));
      }
      return __byte_perm(wide[0], wide[1], 0x7632);
    } else {
      constexpr u32 kBase = Pair::power_of_two(Pair::kMantissaBits);
      return Pair::multiply_add(__byte_perm(word, kBase, i % 2 == 0 ? 0x5150 : 0x5352), Pair::power_of_two(0),
                                (Pair::kSigns | kBase) + zero * Pair::kBoth);
    }
  }
};

struct E2M1Codes {
  static constexpr int kWords = 1;
  static constexpr u32 kDefaultZero = 0;
  template <class Pair>
  static DEVICE u32 pair(const u32* words, int i, u32) {
    return Pair::template of_minifloats<2, 4>(words[0] << (12 - 4 * i));
  }
};

struct E4M3Codes {
  static constexpr int kWords = 2;
  static constexpr u32 kDefaultZero = 0;
  template <class Pair>
  static DEVICE u32 pair(const u32* words, int i, u32) {
    return Pair::template of_minifloats<4, 8>(__byte_perm(words[i / 2], 0, i % 2 == 0 ? 0x1404 : 0x3424));
  }
};

/// Weights that are not quantised, and have the activations' type. Their `Scale` is `NoScale`.
struct PlainCodes {
  static constexpr int kWords = 4;
  static constexpr u32 kDefaultZero = 0;
  template <class Pair>
  static DEVICE u32 pair(const u32* words, int i, u32) {
    return words[i];
  }
};

struct NoScale {
  u8 unused;
};
DEVICE f32 widen(NoScale) { return 1; }
using ::widen;

#if __CUDA_ARCH__ >= 700
#define LOAD_STREAMING "ld.global.nc.L1::no_allocate"
#else
#define LOAD_STREAMING "ld.global.nc"
#endif

/// Reads what no kernel writes, past L1. It stays ahead of a grid dependency wait that follows it.
template <class T>
DEVICE void load_streaming(T& to, const T* from) {
  constexpr int kBytes = sizeof(T);
  Pack<u32, divide_up(kBytes, 4)> words;
  if constexpr (kBytes >= 16) {
    FOR_EACH(i, kBytes / 16) {
      asm volatile(LOAD_STREAMING ".v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[4 * i]), "=r"(words[4 * i + 1]), "=r"(words[4 * i + 2]), "=r"(words[4 * i + 3])
                   : "l"(reinterpret_cast<const char*>(from) + 16 * i));
    }
  } else if constexpr (kBytes == 8) {
    asm volatile(LOAD_STREAMING ".v2.u32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(from));
  } else if constexpr (kBytes == 4) {
    asm volatile(LOAD_STREAMING ".u32 %0, [%1];" : "=r"(words[0]) : "l"(from));
  } else {
    asm volatile(LOAD_STREAMING ".u16 %0, [%1];" : "=r"(words[0]) : "l"(from));
  }
  memcpy(&to, &words, kBytes);
}

/// Keeps the compiler from taking an address apart, to work out each of its neighbours afresh.
template <class T>
DEVICE T* opaque(T* address) {
  asm("" : "+l"(address));
  return address;
}

enum class ZeroPoints { kDefault, kBytes, kFloats };

template <bool kAreFloats>
struct ZeroPointType {
  using Type = u8;
};
template <>
struct ZeroPointType<true> {
  using Type = f32;
};

/// A span is the most of a step that always lies in one group.
template <class Codes, class Scale, ZeroPoints kZeroPoints, int N, int K, int kGroupSize, int Span>
struct QuantizedLoader {
  static constexpr int kN = N;
  static constexpr int kK = K;
  static constexpr int kTiles = divide_up(N, 16);
  static constexpr int kSteps = divide_up(K, 64);
  static constexpr int kSpan = Span;
  static constexpr int kSpans = 64 / Span;
  /// A lane's codes are runs of this many neighbours along K.
  static constexpr int kRun = Span == 16 ? 4 : 8;
  static constexpr int kStepVectors = Codes::kWords;
  static constexpr bool kHasScales = sizeof(Scale) > sizeof(NoScale);
  static constexpr bool kHasZeros = kZeroPoints != ZeroPoints::kDefault;
  static constexpr bool kHasFloatZeros = kZeroPoints == ZeroPoints::kFloats;
  static constexpr int kStepsPerRecord = Span == 64 ? kGroupSize / 64 : 1;
  static constexpr int kRecords = divide_up(kSteps, kStepsPerRecord);

  using Scales = Packed<Scale, 2 * kSpans>;
  using Zero = typename ZeroPointType<kHasFloatZeros>::Type;
  using Zeros = Packed<Zero, 2 * kSpans>;

  const Pack<u32, 4>* codes;
  const Scales* scales;
  const Zeros* zero_points;

  /// One lane's share of a step of a tile. `half` picks one of its two columns.
  struct Fragment {
    Pack<u32, 4> vectors[Codes::kWords];
    Scales scales;
    Zeros zeros;

    DEVICE f32 scale(int span, int half) const {
      return widen(bit_cast<Pack<Scale, 2 * kSpans>>(scales)[2 * span + half]);
    }
    /// What `pair` has yet to subtract, if the zero points are floats.
    DEVICE f32 excess(int span, int half) const {
      return bit_cast<Pack<Zero, 2 * kSpans>>(zeros)[2 * span + half] - f32(Codes::kDefaultZero);
    }

    /// `i` counts the lane's eight pairs of the step.
    template <class Pair>
    DEVICE u32 pair(int half, int i) const {
      const int word = (i / 4 * 2 + half) * Codes::kWords;
      const int place = i * 8 / Span * 2 + half;
      u32 zero = Codes::kDefaultZero;
      if constexpr (kZeroPoints == ZeroPoints::kBytes)
        zero = __byte_perm(zeros.words[place / 4], 0, 0x4440 + place % 4);
      return Codes::template pair<Pair>(&vectors[word / 4][word % 4], i % 4, zero);
    }
  };

  /// Where in a step the lane's run `run` starts.
  static DEVICE int run_start(int run, u32 lane) { return run * 4 * kRun + lane % 4 * kRun; }

  /// A lane's place in a tile. Later steps are at constant offsets from it, which instructions add for nothing.
  struct Cursor {
    const Pack<u32, 4>* codes;
    const Scales* scales;
    const Zeros* zero_points;
    u32 first_step;

    DEVICE void load(Fragment& to, int steps_on) const {
      FOR_EACH(i, Codes::kWords) load_streaming(to.vectors[i], codes + (steps_on * Codes::kWords + i) * 32);
      const int record = kStepsPerRecord == 1 ? steps_on : (first_step + steps_on) / kStepsPerRecord;
      if constexpr (kHasScales) load_streaming(to.scales, scales + record * 8);
      if constexpr (kHasZeros) load_streaming(to.zeros, zero_points + record * 8);
    }
  };

  DEVICE Cursor cursor(u32 tile, u32 step, u32 lane) const {
    const u64 record = (u64)tile * (kRecords * 8) + ((kStepsPerRecord == 1 ? step * 8 : 0) + lane / 4);
    return {opaque(codes + (u64)tile * (kSteps * Codes::kWords * 32) + (step * Codes::kWords * 32 + lane)),
            opaque(scales + record), opaque(zero_points + record), step};
  }
};

/// Weights of 16 bits as they lie in the model, [N, K], where K is whole steps.
template <int N, int K>
struct InPlaceLoader : QuantizedLoader<PlainCodes, NoScale, ZeroPoints::kDefault, N, K, 64, 64> {
  struct Cursor {
    const Pack<u32, 4>* columns[2];

    DEVICE void load(typename InPlaceLoader::Fragment& to, int steps_on) const {
      FOR_EACH(i, 4) load_streaming(to.vectors[i], columns[i % 2] + (steps_on * 8 + i / 2 * 4));
    }
  };

  /// What lies past the last column repeats it.
  DEVICE Cursor cursor(u32 tile, u32 step, u32 lane) const {
    Cursor cursor;
    FOR_EACH(half, 2) {
      const u64 column = min(tile * 16 + half * 8 + lane / 4, N - 1);
      cursor.columns[half] = opaque(this->codes + column * (K / 8) + (step * 8 + lane % 4));
    }
    return cursor;
  }
};

}  // namespace kernels
