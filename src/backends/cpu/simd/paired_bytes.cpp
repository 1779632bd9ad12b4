// GEMMs of u8 and any i8 on x86 without VNNI. Its instruction for bytes could saturate, so they are widened to 16 bits,
// and Winograd's inner product halves the multiplications. For four bytes `a` of a row and `b` of a column,
//
//   a.b = (a0 + b1) (a1 + b0) + (a2 + b3) (a3 + b2) - (a0 a1 + a2 a3) - (b0 b1 + b2 b3)
//
// The first two terms are two additions and one multiplication of pairs. The others belong to the row or to the column
// alone, and are summed while that is widened. All of it is exact.
#include <algorithm>

#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/targets.h"
#include "support/integers.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/paired_bytes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86

constexpr hn::RebindToSigned<Floats> kWords;
constexpr hn::Repartition<int16_t, Floats> kHalves;
using Words = hn::Vec<decltype(kWords)>;
using Halves = hn::Vec<decltype(kHalves)>;

// On a Zen 1, this tile does 21.5 G multiply-adds a second, one of six rows 20.7, and FMA on f32 19.2.
constexpr int kTileRows = 4;
constexpr int kTileVectors = 2;

HWY_INLINE Words multiply_pairs(Halves a, Halves b) { return hn::WidenMulPairwiseAdd(kWords, a, b); }

/// `sum += (a + b) . (c + d)`. Left to itself, g++ loads `d` apart, and moves sums between registers.
/// With both `b` and `d` in memory, a Zen 3 waits for its loads: 59 G multiply-adds a second against 69.
HWY_INLINE void add_product(Words& sum, Halves a, Halves b, Halves c, const Halves& d) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  Halves left;
  Halves right;
  asm volatile("vpaddw %4, %3, %1; vpaddw %6, %5, %2; vpmaddwd %2, %1, %1; vpaddd %1, %0, %0"
               : "+v"(sum.raw), "=&v"(left.raw), "=&v"(right.raw)
               : "v"(a.raw), "v"(b.raw), "v"(c.raw), "m"(d.raw));
#else
  sum += multiply_pairs(a + b, c + d);
#endif
}

template <int kVectors>
struct WideColumns {
  Halves even[kPairedDepth][kVectors];
  Halves odd[kPairedDepth][kVectors];
  Words own_terms[kVectors];

  HWY_INLINE WideColumns(const float* panel, int64_t width, int64_t depth) {
    TEMPER_UNROLL for (Words& terms : own_terms) terms = hn::Zero(kWords);
    for (int64_t k = 0; k < depth; ++k) {
      TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Halves bytes = hn::BitCast(kHalves, load(panel + k * width + v * kLanes));
        even[k][v] = hn::ShiftRight<8>(hn::ShiftLeft<8>(bytes));
        odd[k][v] = hn::ShiftRight<8>(bytes);
        own_terms[v] += multiply_pairs(even[k][v], odd[k][v]);
      }
    }
  }
};

/// Its taps lie end to end.
struct WideRow {
  int32_t even[kPairedDepth + kLanes];
  int32_t odd[kPairedDepth + kLanes];

  /// Widens a row, and returns its correction term, the sum of a0 a1 + a2 a3.
  HWY_INLINE Words fill(const Rows& rows, int64_t row, int64_t depth) {
    constexpr hn::RebindToUnsigned<decltype(kHalves)> kUnsigned;
    constexpr hn::Repartition<uint8_t, Floats> kBytes;
    Words own_terms = hn::Zero(kWords);
    for (int64_t tap = 0; tap < rows.taps; ++tap) {
      const auto* from = reinterpret_cast<const uint8_t*>(
          rows.table == nullptr ? rows.first + row * rows.stride : rows.table[tap * rows.stride + row] + rows.skip);
      for (int64_t k = 0; k < depth; k += kLanes, from += 4 * kLanes) {
        const auto bytes =
            hn::BitCast(kUnsigned, HWY_LIKELY(k + kLanes <= depth) ? hn::LoadU(kBytes, from)
                                                                   : hn::LoadN(kBytes, from, 4 * (depth - k)));
        const Halves low = hn::BitCast(kHalves, hn::And(bytes, hn::Set(kUnsigned, 0xff)));
        const Halves high = hn::BitCast(kHalves, hn::ShiftRight<8>(bytes));
        hn::StoreU(hn::BitCast(kWords, low), kWords, even + tap * depth + k);
        hn::StoreU(hn::BitCast(kWords, high), kWords, odd + tap * depth + k);
        own_terms += multiply_pairs(low, high);
      }
    }
    return hn::SumOfLanes(kWords, own_terms);
  }
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const PanelGemm& product, const WideColumns<kVectors>& columns, int64_t first_row,
                                int64_t first_column) {
  WideRow rows[kRows];
  Words sums[kRows][kVectors];
  TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
    const Words own_terms = rows[r].fill(product.rows, first_row + r, product.depth);
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Neg(own_terms + columns.own_terms[v]);
  }
  const int64_t depth = product.rows.taps * product.depth;
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k) {
    Halves odd[kVectors];
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) odd[v] = columns.odd[k][v];
    TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
      const Halves row_even = hn::BitCast(kHalves, hn::Set(kWords, rows[r].even[k]));
      const Halves row_odd = hn::BitCast(kHalves, hn::Set(kWords, rows[r].odd[k]));
      TEMPER_UNROLL for (int v = 0; v < kVectors; ++v)
          add_product(sums[r][v], row_even, odd[v], row_odd, columns.even[k][v]);
    }
  }
  TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t column = first_column + v * kLanes;
      float* to = product.to.data + (first_row + r) * product.to.row_stride + column;
      if (product.accumulates) sums[r][v] += hn::BitCast(kWords, load(to, product.columns - column));
      store(hn::BitCast(kFloats, sums[r][v]), to, product.columns - column);
    }
  }
}

template <int kVectors>
void multiply_columns(const PanelGemm& product, int64_t first_column) {
  const WideColumns<kVectors> columns(product.panel + first_column, round_up(product.columns, kLanes),
                                      product.rows.taps * product.depth);
  const int64_t count = product.rows.count;
  const std::span<const float> ahead = first_column == 0 ? product.fetch_ahead : std::span<const float>();
  const int64_t ahead_each = ceil_div(std::ssize(ahead), std::max<int64_t>(count / kTileRows, 1));
  int64_t row = 0;
  for (int64_t fetched = 0; row + kTileRows <= count; row += kTileRows) {
    for (const int64_t end = std::min(fetched + ahead_each, std::ssize(ahead)); fetched < end; fetched += kLineElements)
      __builtin_prefetch(&ahead[fetched], 0, 2);
    multiply_tile<kTileRows>(product, columns, row, first_column);
  }
  for (; row + 2 <= count; row += 2) multiply_tile<2>(product, columns, row, first_column);
  if (row < count) multiply_tile<1>(product, columns, row, first_column);
}

void multiply(const PanelGemm& product) {
  int64_t column = 0;
  for (; column + kLanes < product.columns; column += kTileVectors * kLanes)
    multiply_columns<kTileVectors>(product, column);
  if (column < product.columns) multiply_columns<1>(product, column);
}

constexpr PanelFunction kMultiplyPairedBytes = multiply;
#else
constexpr PanelFunction kMultiplyPairedBytes = nullptr;
#endif

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

PanelFunction paired_bytes_kernel(InstructionSet set) { return TEMPER_FOR_INSTRUCTION_SET(set, kMultiplyPairedBytes); }

}  // namespace temper::cpu
#endif
