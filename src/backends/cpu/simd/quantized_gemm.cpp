// GEMMs with group-quantised weights, which are decoded in registers: to f32, or to bytes for activations that are.
#include <algorithm>
#include <bit>

#include "backends/cpu/simd/arm_dot.h"
#include "backends/cpu/simd/quantized_kernels.h"
#include "backends/cpu/simd/targets.h"
#include "support/dtype.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/quantized_gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<Floats> kWords;
constexpr hn::RebindToSigned<Floats> kIntegers;
constexpr hn::Repartition<std::uint8_t, Floats> kUnsignedBytes;
constexpr hn::Repartition<std::int8_t, Floats> kSignedBytes;
using Words = hn::Vec<decltype(kWords)>;
using Integers = hn::Vec<decltype(kIntegers)>;

/// Walks through the strips' codes and their groups' parameters, which each lie end to end.
class StripReader {
 public:
  HWY_INLINE StripReader(const Strips& strips, int64_t group, int64_t word)
      : strips_(strips), codes_(strips.codes + word * kLanes), place_(group * kLanes) {}

  HWY_INLINE Words word(int index) const { return hn::Load(kWords, codes_ + index * kLanes); }

  /// The processor's own prefetcher stops at each page.
  template <int kCount>
  HWY_INLINE void skip_words() {
    constexpr int kAheadWords = 512;
    TEMPER_UNROLL for (int i = 0; i < kCount * kLanes; i += kLineElements) __builtin_prefetch(codes_ + kAheadWords + i);
    codes_ += kCount * kLanes;
  }

  HWY_INLINE Vector scale() const {
    if (!strips_.has_f16_scales) return load(reinterpret_cast<const float*>(strips_.scales) + place_);
    constexpr hn::Rebind<hwy::float16_t, Floats> kHalves;
    return hn::PromoteTo(kFloats, hn::LoadU(kHalves, reinterpret_cast<const hwy::float16_t*>(strips_.scales) + place_));
  }

  HWY_INLINE Vector zero_point(float usual) const {
    if (strips_.zero_points == nullptr) return splat(usual);
    if (strips_.has_f32_zero_points) return load(reinterpret_cast<const float*>(strips_.zero_points) + place_);
    constexpr hn::Rebind<std::uint8_t, Floats> kBytes;
    const auto bytes = hn::LoadU(kBytes, reinterpret_cast<const std::uint8_t*>(strips_.zero_points) + place_);
    return hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, bytes));
  }

  HWY_INLINE void skip_group() { place_ += kLanes; }

 private:
  const Strips strips_;
  const std::uint32_t* codes_;
  int64_t place_;
};

/// Keeps g++ from merging the constants on either side into more operations.
HWY_INLINE Words unseen(Words words) {
#if HWY_ARCH_X86
  asm("" : "+v"(words.raw));
#elif HWY_ARCH_ARM_A64
  asm("" : "+w"(words.raw));
#endif
  return words;
}

/// As a float, which is broadcast from memory. g++ builds an integer vector from a register, again and again.
HWY_INLINE Words splat_bits(std::uint32_t bits) { return hn::BitCast(kWords, splat(std::bit_cast<float>(bits))); }

// ---- Decoders. Each is made for one group, and gives `code - zero_point` for the codes in a word.

/// A code that is left where it is, under the exponent that makes its lowest bit count 1, is `2^e + code`. With the
/// exponent's bits set beforehand, a single mask selects both.
template <int kBits, bool kHasFractionalZero = false>
struct IntegerDecoder {
  static constexpr int kCodes = 32 / kBits;
  static constexpr int kInHalf = kCodes / 2;

  static constexpr std::uint32_t kTopExponent = 0x7f000000;

  Vector zero;
  Vector offsets[kInHalf];

  static constexpr std::uint32_t exponent(int place) { return (127U + 23 - kBits * place) << 23; }

  HWY_INLINE explicit IntegerDecoder(const StripReader& reader) : zero(reader.zero_point(1 << (kBits - 1))) {
    TEMPER_UNROLL for (int i = 0; i < kInHalf; ++i) {
      const Vector power = splat(std::bit_cast<float>(exponent(i)));
      offsets[i] = kHasFractionalZero ? power : power + zero;
    }
  }

  HWY_INLINE Vector operator()(Words word, int index) const {
    const int place = index % kInHalf;
    const Words half = unseen(hn::Or(index < kInHalf ? word : hn::ShiftRight<16>(word), splat_bits(kTopExponent)));
    const Words bits = hn::And(half, splat_bits(exponent(place) | ((1U << kBits) - 1) << kBits * place));
    const Vector value = hn::BitCast(kFloats, bits) - offsets[place];
    return kHasFractionalZero ? value - zero : value;
  }
};

/// It forms no subnormal f32, which would be slow. A subnormal code is read as if it were normal, as `v`, and is then
/// `2 v - least_normal`. For any other code, that is more than `v`.
template <int kExponentBits, int kMantissaBits>
struct MinifloatDecoder {
  static constexpr int kBits = 1 + kExponentBits + kMantissaBits;
  static constexpr int kCodes = 32 / kBits;
  static constexpr std::uint32_t kRebias = 128 - (1 << (kExponentBits - 1));

  HWY_INLINE explicit MinifloatDecoder(const StripReader& /*reader*/) {}

  HWY_INLINE Vector operator()(Words word, int index) const {
    constexpr std::uint32_t kMagnitude = ((1U << (kBits - 1)) - 1) << (23 - kMantissaBits);
    const Words top = hn::ShiftLeftSame(word, 32 - kBits * (index + 1));
    const Words placed = hn::And(hn::ShiftRight<8 - kExponentBits>(top), hn::Set(kWords, kMagnitude));
    const Vector normal = hn::BitCast(kFloats, placed + hn::Set(kWords, kRebias << 23));
    const Vector subnormal = hn::MulSub(normal, splat(2), splat(std::bit_cast<float>((kRebias + 1) << 23)));
    return hn::CopySignToAbs(hn::Min(normal, subnormal), hn::BitCast(kFloats, top));
  }
};

// ---- With f32 activations

template <class Decoder>
struct RowKernel {
  static HWY_NOINLINE void run(const float* row, const Strips& strips, const Destination& to) {
    constexpr int kChains = 4;
    constexpr int kStep = 16;
    StripReader reader(strips, 0, 0);
    const int64_t group_size = strips.group_size;
    const float* const end = row + strips.groups * group_size;
    for (int64_t column = 0; column < strips.columns; column += kLanes) {
      Vector total[1] = {hn::Zero(kFloats)};
      for (const float* x = row; x < end; reader.skip_group()) {
        const Decoder decode(reader);
        Vector sums[kChains];
        TEMPER_UNROLL for (Vector& sum : sums) sum = hn::Zero(kFloats);
        for (const float* const group_end = x + group_size; x < group_end; x += kStep) {
          TEMPER_UNROLL for (int i = 0; i < kStep; ++i) {
            const Vector steps = decode(reader.word(i / Decoder::kCodes), i % Decoder::kCodes);
            sums[i % kChains] = hn::MulAdd(steps, splat(x[i]), sums[i % kChains]);
          }
          reader.skip_words<kStep / Decoder::kCodes>();
        }
        total[0] = hn::MulAdd((sums[0] + sums[1]) + (sums[2] + sums[3]), reader.scale(), total[0]);
      }
      finish(total, 1, to, column, strips.columns - column);
    }
  }
};

template <class Decoder>
struct WideningKernel {
  static HWY_NOINLINE void run(const Strips& strips, int64_t first_k, int64_t depth, float* panel) {
    const int64_t count = (strips.columns + kLanes - 1) / kLanes;
    const int64_t group_size = strips.group_size;
    for (int64_t strip = 0; strip < count; ++strip) {
      const int64_t start = strip * strips.groups * group_size + first_k;
      StripReader reader(strips, start / group_size, start / Decoder::kCodes);
      float* to = panel + strip * kLanes;
      for (int64_t k = 0, group_end = group_size - first_k % group_size; k < depth; group_end += group_size) {
        const Decoder decode(reader);
        const Vector scale = reader.scale();
        for (; k < std::min(group_end, depth); k += Decoder::kCodes) {
          const Words word = reader.word(0);
          TEMPER_UNROLL for (int i = 0; i < Decoder::kCodes; ++i, to += count * kLanes)
              store(decode(word, i) * scale, to);
          reader.skip_words<1>();
        }
        reader.skip_group();
      }
    }
  }
};

template <template <class> class Kernel>
auto kernel_for(const Strips& strips) {
  if (strips.code_type == DType::kF4E2M1) return Kernel<MinifloatDecoder<2, 1>>::run;
  if (strips.code_type == DType::kF8E4M3FN) return Kernel<MinifloatDecoder<4, 3>>::run;
  if (strips.code_type == DType::kU4)
    return strips.has_f32_zero_points ? Kernel<IntegerDecoder<4, true>>::run : Kernel<IntegerDecoder<4>>::run;
  return strips.has_f32_zero_points ? Kernel<IntegerDecoder<8, true>>::run : Kernel<IntegerDecoder<8>>::run;
}

void multiply_row(const float* x, const Strips& strips, const Destination& to) {
  kernel_for<RowKernel>(strips)(x, strips, to);
}

void widen(const Strips& strips, int64_t first_k, int64_t depth, float* panel) {
  kernel_for<WideningKernel>(strips)(strips, first_k, depth, panel);
}

// ---- With byte activations

constexpr int kBlockQuads = ByteBlock::kSize / 4;

void quantize_row(const float* x, int64_t blocks, DType code_type, ByteBlock* to, int64_t stride) {
  constexpr int kVectors = ByteBlock::kSize / kLanes;
  constexpr float kLeastPeak = 0x1p-119F;  // The scale and its inverse are normal numbers.
  // The low nibbles of a word are its even codes.
  constexpr std::uint8_t kEvenThenOdd[] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
  constexpr hn::Rebind<std::int8_t, Floats> kBytes;
  constexpr hn::Full128<std::int8_t> kSixteen;
  const auto order = hn::LoadU(hn::Full128<std::uint8_t>(), kEvenThenOdd);
  for (int64_t block = 0; block < blocks; ++block, x += ByteBlock::kSize, to += stride) {
    // Magnitudes order as their bits do, and a NaN is the largest.
    Integers peaks = hn::Zero(kIntegers);
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) peaks =
        hn::Max(peaks, hn::BitCast(kIntegers, hn::Abs(load(x + v * kLanes))));
    const auto peak =
        std::bit_cast<float>(std::max(hn::ReduceMax(kIntegers, peaks), std::bit_cast<std::int32_t>(kLeastPeak)));
    const Vector factor = splat(127 / peak);
    Integers sums = hn::Zero(kIntegers);
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Integers steps = hn::NearestInt(load(x + v * kLanes) * factor);
      sums += steps;
      hn::StoreU(hn::DemoteTo(kBytes, steps), kBytes, to->bytes.data() + v * kLanes);
    }
    to->scale = peak / 127;
    to->sum = static_cast<float>(hn::ReduceSum(kIntegers, sums)) * to->scale;
    for (int i = 0; i < ByteBlock::kSize && code_type == DType::kU4; i += 16) {
      const auto bytes = hn::LoadU(kSixteen, &to->bytes[i]);
      hn::StoreU(hn::BitCast(kSixteen, hn::TableLookupBytes(bytes, order)), kSixteen, &to->bytes[i]);
    }
  }
}

/// As a float, since broadcasting one from memory takes no arithmetic unit.
HWY_INLINE auto splat_quad(const ByteBlock& block, int quad) {
  float bits;
  __builtin_memcpy(&bits, &block.bytes[4 * quad], sizeof bits);
  return hn::BitCast(kSignedBytes, splat(bits));
}

/// Each lane's codes times the block's bytes.
template <int kBits, bool kHasDot>
HWY_INLINE Integers block_product(const Words (&quads)[kBlockQuads], const ByteBlock& x) {
  const auto codes = [&](int i) HWY_ATTR { return hn::BitCast(kUnsignedBytes, quads[i]); };
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if constexpr (kHasDot) {
    Integers sums[2] = {hn::Zero(kIntegers), hn::Zero(kIntegers)};
    TEMPER_UNROLL for (int i = 0; i < kBlockQuads; ++i) {
#if HWY_TARGET == HWY_AVX2
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums[i % 2].raw) : "x"(quads[i].raw), "x"(splat_quad(x, i).raw));
#else
      asm("vpdpbusd %2, %1, %0" : "+v"(sums[i % 2].raw) : "v"(quads[i].raw), "v"(splat_quad(x, i).raw));
#endif
    }
    return sums[0] + sums[1];
  }
#elif HWY_ARCH_ARM_A64
  if constexpr (kHasDot) return Integers(block_product_by_dot<kBits>([&](int i) HWY_ATTR { return codes(i).raw; }, x));
#endif
  if constexpr (kBits == 4) {
    // Sixteen products of at most 15 * 127 fit 16 bits.
    constexpr hn::Repartition<std::int16_t, Floats> kHalves;
    auto sums = hn::SatWidenMulPairwiseAdd(kHalves, codes(0), splat_quad(x, 0));
    TEMPER_UNROLL for (int i = 1; i < kBlockQuads; ++i) sums +=
        hn::SatWidenMulPairwiseAdd(kHalves, codes(i), splat_quad(x, i));
    return hn::WidenMulPairwiseAdd(kIntegers, sums, hn::Set(kHalves, 1));
  } else {
    Integers sums = hn::Zero(kIntegers);
    TEMPER_UNROLL for (int i = 0; i < kBlockQuads; ++i) sums =
        hn::SumOfMulQuadAccumulate(kIntegers, codes(i), splat_quad(x, i), sums);
    return sums;
  }
}

/// A block of a strip stays in registers while the rows pass by. The sums of a single row stay there too.
template <int kBits, bool kHasDot, int kMostRows>
HWY_NOINLINE void multiply_byte_rows(const ByteBlock* first, int64_t count, const Strips& strips,
                                     const Destination& to) {
  const int64_t rows = kMostRows == 1 ? 1 : count;
  const int64_t group_blocks = strips.group_size / ByteBlock::kSize;
  const ByteBlock* const end = first + strips.groups * group_blocks * rows;
  const Words nibbles = hn::Set(kWords, 0x0f0f0f0f);
  StripReader reader(strips, 0, 0);
  for (int64_t column = 0; column < strips.columns; column += kLanes) {
    Vector totals[kMostRows][1];
    for (int64_t row = 0; row < rows; ++row) totals[row][0] = hn::Zero(kFloats);
    for (const ByteBlock* x = first; x < end; reader.skip_group()) {
      const Vector scale = reader.scale();
      const Vector zero = reader.zero_point(1 << (kBits - 1));
      for (int64_t block = 0; block < group_blocks; ++block) {
        Words quads[kBlockQuads];
        TEMPER_UNROLL for (int i = 0; i < kBlockQuads; ++i) {
          const Words word = reader.word(kBits == 4 ? i / 2 : i);
          quads[i] = kBits == 8 ? word : hn::And(i % 2 == 0 ? word : hn::ShiftRight<4>(word), nibbles);
        }
        reader.skip_words<kBits>();
        for (int64_t row = 0; row < rows; ++row, ++x) {
          const Vector sum = hn::ConvertTo(kFloats, block_product<kBits, kHasDot>(quads, *x)) * splat(x->scale);
          totals[row][0] = hn::MulAdd(hn::NegMulAdd(zero, splat(x->sum), sum), scale, totals[row][0]);
        }
      }
    }
    for (int64_t row = 0; row < rows; ++row) finish(totals[row], 1, to.at(row, 0), column, strips.columns - column);
  }
}

template <bool kHasDot>
void multiply_bytes(const ByteBlock* x, int64_t rows, const Strips& strips, const Destination& to) {
  constexpr int kMost = QuantizedKernels::kMostByteRows;
  if (strips.code_type == DType::kU8) return multiply_byte_rows<8, kHasDot, kMost>(x, rows, strips, to);
  (rows == 1 ? multiply_byte_rows<4, kHasDot, 1> : multiply_byte_rows<4, kHasDot, kMost>)(x, rows, strips, to);
}

constexpr bool kMayHaveDot = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;
constexpr QuantizedKernels kQuantizedKernels{.multiply_row = multiply_row,
                                             .widen = widen,
                                             .quantize_row = quantize_row,
                                             .multiply_bytes = multiply_bytes<false>,
                                             .multiply_bytes_by_dot = multiply_bytes<kMayHaveDot>};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const QuantizedKernels& quantized_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kQuantizedKernels);
}

}  // namespace temper::cpu
#endif
