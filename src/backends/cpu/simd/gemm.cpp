// The GEMM of rows with a panel of weights: a tile of sums stays in registers, while each step along K loads one row of
// the panel and broadcasts one element of each row.
#include <algorithm>

#include "backends/cpu/simd/arm_dot.h"
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/targets.h"
#include "support/integers.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

/// What a lane of an operand holds: see `GemmKernels` and quads.h.
enum class Form : std::uint8_t { kFloats, kQuads, kBoundedQuads, kI16Pairs, kBF16Pairs };

template <Form kForm>
constexpr bool kHasIntegerSums = kForm != Form::kFloats && kForm != Form::kBF16Pairs;
constexpr bool kHasQuads = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;
constexpr int kPanelVectors = HWY_REGISTERS >= 32 ? 4 : 2;
// Bounded quads take two more registers.
template <Form kForm>
constexpr int kTileRows = kForm == Form::kBoundedQuads && HWY_REGISTERS < 32 ? 5 : 6;

/// Prefetches a range of memory, a little at each step along K.
struct Fetcher {
  const char* next;
  int64_t step_bytes;

  HWY_INLINE void advance() {
    __builtin_prefetch(next, 0, 2);
    __builtin_prefetch(next + step_bytes, 0, 2);
    next += 2 * step_bytes;
  }
};
// Advancing once in this many steps is enough for two tiles to fetch a whole panel.
constexpr int kStepsPerFetch = kPanelVectors * kLanes >= 64 ? 1 : 4;

HWY_INLINE void add_i16_pairs(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  Vector pairs;
  asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum.raw), "=&v"(pairs.raw) : "v"(a.raw), "v"(b.raw));
#else
  constexpr hn::RebindToSigned<Floats> kSums;
  constexpr hn::Repartition<int16_t, Floats> kHalves;
  sum = hn::BitCast(kFloats, hn::BitCast(kSums, sum) +
                                 hn::WidenMulPairwiseAdd(kSums, hn::BitCast(kHalves, a), hn::BitCast(kHalves, b)));
#endif
}

HWY_INLINE void add_bf16_pairs(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET == HWY_AVX3
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  constexpr hn::Repartition<hwy::bfloat16_t, Floats> kHalves;
  sum += hn::WidenMulPairwiseAdd(kFloats, hn::BitCast(kHalves, a), hn::BitCast(kHalves, b));
#endif
}

/// `sum += a * b` in the sum's own register. Left to itself, g++ moves sums between registers until it runs out.
template <Form kForm>
HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
  if constexpr (kForm == Form::kI16Pairs) return add_i16_pairs(sum, a, b);
  if constexpr (kForm == Form::kBF16Pairs) return add_bf16_pairs(sum, a, b);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if constexpr (kForm == Form::kFloats) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (kForm == Form::kBoundedQuads) {
    const auto ones = hn::Set(hn::Repartition<int16_t, Floats>(), 1);
    Vector pairs;
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(pairs.raw)
                 : "v"(a.raw), "v"(b.raw), "v"(ones.raw));
  } else if constexpr (HWY_TARGET == HWY_AVX2) {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  } else {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// Bytes have no alignment.
HWY_INLINE Vector splat_bits(const float* from) {
  float element;
  __builtin_memcpy(&element, from, sizeof element);
  return splat(element);
}

template <int kRows>
HWY_INLINE void add_integers(Vector (&sums)[kRows], const float* from, int64_t stride, int64_t count) {
  constexpr hn::RebindToSigned<Floats> kIntegers;
  TEMPER_UNROLL for (int row = 0; row < kRows; ++row, from = opaque(from + stride)) sums[row] =
      hn::BitCast(kFloats, hn::BitCast(kIntegers, sums[row]) + hn::BitCast(kIntegers, load(from, count)));
}

template <int kRows>
HWY_INLINE void scale_integers(Vector (&sums)[kRows], Vector scale) {
  TEMPER_UNROLL for (Vector& sum : sums) {
    sum = hn::ConvertTo(kFloats, hn::BitCast(hn::RebindToSigned<Floats>(), sum)) * scale;
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    asm("" : "+v"(sum.raw));  // Fusing this with the bias could round to another quantised value.
#endif
  }
}

template <Form kForm, int kRows, int kVectors>
HWY_INLINE void multiply_step(const float* (&rows)[kRows], int64_t k, const float*& panel,
                              Vector (&sums)[kVectors][kRows]) {
  Vector weights[kVectors];
  TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = hn::Load(kFloats, panel + v * kLanes);
  panel += kVectors * kLanes;
  TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
    const Vector x = splat_bits(rows[r] + k);
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) add_product<kForm>(sums[v][r], x, weights[v]);
  }
}

template <int kRows>
HWY_INLINE void find_rows(const Rows& left, int64_t first_row, int64_t tap, const float* (&rows)[kRows]) {
  if (left.table == nullptr) {
    const float* row = left.first + first_row * left.stride;
    TEMPER_UNROLL for (int r = 0; r < kRows; ++r, row = opaque(row + left.stride)) rows[r] = row;
  } else {
    const float* const* entries = opaque(left.table + tap * left.stride + first_row);
    TEMPER_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = entries[r] + left.skip;
  }
}

HWY_NOINLINE void fetch_destination(const Destination& to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i = opaque(i + kLineElements)) {
      __builtin_prefetch(to.data + row * to.row_stride + i);
      if (to.residual != nullptr) __builtin_prefetch(to.residual + row * to.residual_stride + i);
    }
  }
}

template <Form kForm, int kRows, int kVectors>
HWY_INLINE void multiply_tile(const PanelGemm& gemm, int64_t first_row, Fetcher& fetcher) {
  // Prefetch two tiles ahead, since a tile with a short K takes less time than a memory access.
  if (gemm.fetches_destination) fetch_destination(gemm.to.at(first_row + 2 * kRows, 0), kRows, gemm.columns);

  Vector sums[kVectors][kRows];
  TEMPER_UNROLL for (auto& column : sums) { TEMPER_UNROLL for (Vector& sum : column) sum = hn::Zero(kFloats); }
  const float* panel = gemm.panel;
  const int64_t depth = gemm.depth;
  for (int64_t tap = 0; tap < gemm.rows.taps; ++tap) {
    const float* rows[kRows];
    find_rows(gemm.rows, first_row, tap, rows);
    int64_t k = 0;
    for (; k + kStepsPerFetch <= depth; k += kStepsPerFetch) {
      fetcher.advance();
      TEMPER_UNROLL for (int i = 0; i < kStepsPerFetch; ++i) multiply_step<kForm>(rows, k + i, panel, sums);
    }
#pragma GCC unroll 1
    for (; k < depth; ++k) multiply_step<kForm>(rows, k, panel, sums);
  }

  const Destination to = opaque(&gemm.to)->at(first_row, 0);
  TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
    const int64_t count = gemm.columns - v * kLanes;
    const auto finish_column = [&](int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
      if constexpr (kHasIntegerSums<kForm>) {
        if (gemm.accumulates) add_integers(sums[v], to.data + v * kLanes, to.row_stride, lanes);
        if (to.scale != nullptr) scale_integers(sums[v], load(to.scale + v * kLanes, lanes));
      } else if (gemm.accumulates) {
        add_rows(sums[v], kRows, to.data + v * kLanes, to.row_stride, lanes);
      }
      finish(sums[v], kRows, to, v * kLanes, lanes);
    };
    if (v + 1 < kVectors || count == kLanes) {
      finish_column(kLanes);
    } else {
      finish_column(count);
    }
  }
}

template <Form kForm, int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const PanelGemm& gemm, int64_t first_row, int64_t end_row, Fetcher& shared) {
  Fetcher fetcher = shared;
  for (int64_t row = first_row; row < end_row; row += kRows)
    multiply_tile<kForm, kRows, kVectors>(*opaque(&gemm), opaque(row), fetcher);
  shared = fetcher;
}

using TilesFunction = void (*)(const PanelGemm&, int64_t, int64_t, Fetcher&);

template <Form kForm, int kRows = kTileRows<kForm>, int kVectors = kPanelVectors>
HWY_INLINE TilesFunction tiles_function(int64_t rows, int64_t vectors) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tiles_function<kForm, kRows - 1, kVectors>(rows, vectors);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return tiles_function<kForm, kRows, kVectors - 1>(rows, vectors);
  }
  return multiply_tiles<kForm, kRows, kVectors>;
}

// All tiles have nearly the same height, since a short one cannot keep the arithmetic units busy.
template <Form kForm>
void multiply(const PanelGemm& gemm) {
  const int64_t rows = gemm.rows.count;
  const int64_t tiles = ceil_div(rows, kTileRows<kForm>);
  const int64_t height = ceil_div(rows, tiles);
  const int64_t low_rows = (height * tiles - rows) * (height - 1);
  const int64_t vectors = ceil_div(gemm.columns, kLanes);

  const int64_t fetches = std::max<int64_t>(1, 2 * tiles * gemm.rows.taps * (gemm.depth / kStepsPerFetch));
  const auto fetch_bytes = static_cast<int64_t>(gemm.fetch_ahead.size_bytes());
  Fetcher fetcher{reinterpret_cast<const char*>(fetch_bytes == 0 ? gemm.panel : gemm.fetch_ahead.data()),
                  std::min<int64_t>(64, ceil_div(fetch_bytes, fetches))};
  tiles_function<kForm>(height, vectors)(gemm, 0, rows - low_rows, fetcher);
  if (low_rows > 0) tiles_function<kForm>(height - 1, vectors)(gemm, rows - low_rows, rows, fetcher);
}

// Each round of interleaving moves one bit of an element's row number into its column number.
HWY_INLINE void transpose([[maybe_unused]] Vector (&block)[kLanes]) {
#if HWY_TARGET != HWY_SCALAR
  TEMPER_UNROLL for (int round = 1; round < kLanes; round *= 2) {
    Vector mixed[kLanes];
    TEMPER_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(kFloats, block[i], block[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(kFloats, block[i], block[i + kLanes / 2]);
    }
    TEMPER_UNROLL for (int i = 0; i < kLanes; ++i) block[i] = mixed[i];
  }
#endif
}

void pack(const float* from, int64_t column_stride, int64_t depth_stride, int64_t columns, int64_t depth,
          float* panel) {
  const int64_t width = round_up(columns, kLanes);
  if (column_stride == 1 || columns == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t c = 0; c < columns; c += kLanes)
        store(load(from + k * depth_stride + c, columns - c), panel + k * width + c);
    }
    return;
  }
  for (int64_t c = 0; c < columns; c += kLanes) {
    for (int64_t k = 0; k < depth; k += kLanes) {
      Vector block[kLanes];
      TEMPER_UNROLL for (int i = 0; i < kLanes; ++i) {
        block[i] = c + i < columns ? load(from + (c + i) * column_stride + k, depth - k) : hn::Zero(kFloats);
      }
      transpose(block);
      TEMPER_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (k + i < depth) store(block[i], panel + (k + i) * width + c);
      }
    }
  }
}

template <Form kForm>
constexpr PanelFunction quad_kernel() {
#if HWY_ARCH_ARM_A64
  if (kForm == Form::kQuads) return multiply_quads_by_dot;
#endif
  if constexpr (kHasQuads) {
    return multiply<kForm>;
  } else {
    return nullptr;
  }
}

constexpr GemmKernels kGemmKernels{.lanes = kLanes,
                                   .tile_rows = kTileRows<Form::kFloats>,
                                   .panel_columns = kPanelVectors * kLanes,
                                   .multiply = multiply<Form::kFloats>,
                                   .multiply_quads = quad_kernel<Form::kQuads>(),
                                   .multiply_bounded_quads = quad_kernel<Form::kBoundedQuads>(),
                                   .multiply_i16_pairs = multiply<Form::kI16Pairs>,
                                   .multiply_bf16_pairs = multiply<Form::kBF16Pairs>,
                                   .pack = pack};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const GemmKernels& gemm_kernels(InstructionSet set) { return TEMPER_FOR_INSTRUCTION_SET(set, kGemmKernels); }

}  // namespace temper::cpu
#endif
