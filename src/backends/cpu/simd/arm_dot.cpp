// GEMMs of u8 and i8 with SDOT. One load gives four quads of a row, which the instruction picks by their index, so
// nothing is broadcast. Sums wrap around as on x86, and the results are the same.
#include "backends/cpu/simd/arm_dot.h"

#ifdef __aarch64__

#include <array>
#include <cstring>

#include "support/integers.h"

#define TEMPER_UNROLL _Pragma("GCC unroll 8")

namespace temper::cpu {
namespace {

constexpr int kQuadsInVector = 4;
// With a panel of four vectors: 20 registers of sums, 5 of rows, 4 of weights, and the one of `less_128`.
constexpr int kDotTileRows = 5;

[[gnu::always_inline]] inline int8x16_t load_weights(const float* from) {
  return vld1q_s8(reinterpret_cast<const int8_t*>(from));
}

/// What makes up for `less_128` in each column.
template <int kVectors>
struct ColumnOffsets {
  int32x4_t vectors[kVectors];

  explicit ColumnOffsets(const PanelGemm& gemm) {
    int32x4_t sums[kVectors] = {};
    const float* panel = gemm.panel;
    for (int64_t k = 0; k < gemm.rows.taps * gemm.depth; ++k)
      TEMPER_UNROLL for (int v = 0; v < kVectors; ++v, panel += kQuadsInVector)
          add_dot<0>(sums[v], load_weights(panel), vdupq_n_s8(1));
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) vectors[v] = vshlq_n_s32(sums[v], 7);
  }
};

template <int kQuad, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_quad(const int8x16_t (&rows)[kRows], const float*& panel,
                                                 int32x4_t (&sums)[kRows][kVectors]) {
  TEMPER_UNROLL for (int v = 0; v < kVectors; ++v, panel += kQuadsInVector) {
    const int8x16_t weights = load_weights(panel);
    TEMPER_UNROLL for (int r = 0; r < kRows; ++r) add_dot<kQuad>(sums[r][v], weights, rows[r]);
  }
}

/// Only `count` of the four exist.
[[gnu::always_inline]] inline void store_sums(int32x4_t sums, bool accumulates, float* to, int64_t count) {
  const auto store = [&](size_t size_bytes) __attribute__((always_inline)) {
    int32x4_t total = vdupq_n_s32(0);
    if (accumulates) std::memcpy(&total, to, size_bytes);
    total = vaddq_s32(total, sums);
    std::memcpy(to, &total, size_bytes);
  };
  count >= kQuadsInVector ? store(sizeof sums) : store(count * sizeof(float));
}

template <int kRows, int kVectors>
[[gnu::noinline]] void multiply_dot_tile(const PanelGemm& gemm, const ColumnOffsets<kVectors>& offsets,
                                         int64_t first_row) {
  int32x4_t sums[kRows][kVectors];
  TEMPER_UNROLL for (auto& row : sums) TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) row[v] = offsets.vectors[v];
  const Rows& left = gemm.rows;
  const float* panel = gemm.panel;
  const int64_t depth = gemm.depth;
  for (int64_t tap = 0; tap < left.taps; ++tap) {
    const float* starts[kRows];
    TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
      const int64_t row = first_row + r;
      starts[r] =
          left.table == nullptr ? left.first + row * left.stride : left.table[tap * left.stride + row] + left.skip;
    }
    int8x16_t rows[kRows];
    int64_t k = 0;
    for (; k + kQuadsInVector <= depth; k += kQuadsInVector) {
      TEMPER_UNROLL for (int r = 0; r < kRows; ++r) rows[r] =
          less_128(vld1q_u8(reinterpret_cast<const uint8_t*>(starts[r] + k)));
      multiply_quad<0>(rows, panel, sums);
      multiply_quad<1>(rows, panel, sums);
      multiply_quad<2>(rows, panel, sums);
      multiply_quad<3>(rows, panel, sums);
    }
#pragma GCC unroll 1
    for (; k < depth; ++k) {
      TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
        uint32_t quad = 0;
        std::memcpy(&quad, starts[r] + k, sizeof quad);
        rows[r] = less_128(vreinterpretq_u8_u32(vdupq_n_u32(quad)));
      }
      multiply_quad<0>(rows, panel, sums);
    }
  }
  TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
    float* const to = gemm.to.data + (first_row + r) * gemm.to.row_stride;
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t count = v + 1 < kVectors ? kQuadsInVector : gemm.columns - v * kQuadsInVector;
      store_sums(sums[r][v], gemm.accumulates, to + v * kQuadsInVector, count);
    }
  }
}

template <int kVectors>
void multiply_dot_panel(const PanelGemm& gemm) {
  const ColumnOffsets<kVectors> offsets(gemm);
  const int64_t count = gemm.rows.count;
  int64_t row = 0;
  for (; row + kDotTileRows <= count; row += kDotTileRows) multiply_dot_tile<kDotTileRows>(gemm, offsets, row);
  for (; row + 2 <= count; row += 2) multiply_dot_tile<2>(gemm, offsets, row);
  if (row < count) multiply_dot_tile<1>(gemm, offsets, row);
}

}  // namespace

void multiply_quads_by_dot(const PanelGemm& gemm) {
  constexpr std::array kByVectors = {multiply_dot_panel<1>, multiply_dot_panel<2>, multiply_dot_panel<3>,
                                     multiply_dot_panel<4>};
  kByVectors.at(ceil_div(gemm.columns, kQuadsInVector) - 1)(gemm);
}

}  // namespace temper::cpu

#endif
