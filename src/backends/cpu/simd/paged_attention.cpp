#include "backends/cpu/simd/paged_attention.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/paged_attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/interleaved-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

// Weights below e^-70 change nothing, and would make the following GEMM work on slow subnormal numbers.
constexpr float kLeastExponent = -70;

/// Each vector has `count` elements, or is whole.
template <int kRows, int kVectors>
HWY_INLINE void multiply_block_tile(const BlockGemm& gemm, int64_t row, int64_t column, int64_t count) {
  const float* a = gemm.a + row * gemm.a_stride;
  const float* b = gemm.b + column;
  const float* next_b = gemm.next_b + column;
  float* const c = gemm.c + row * gemm.c_stride + column;
  Vector sums[kRows][kVectors];
  TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = gemm.adds ? load(c + r * gemm.c_stride + v * kLanes, count) : hn::Zero(kFloats);
    }
  }
  const int64_t a_stride = gemm.a_stride;
  const int64_t b_stride = gemm.b_stride;
  for (const float* const end = a + gemm.depth; a != end; ++a, b += b_stride, next_b += b_stride) {
    TEMPER_UNROLL for (int at = 0; at < kVectors * kLanes; at += kLineElements) __builtin_prefetch(next_b + at);
    // Whichever operand has fewer vectors stays in registers.
    if constexpr (kRows < kVectors) {
      Vector factors[kRows];
      TEMPER_UNROLL for (int r = 0; r < kRows; ++r) factors[r] = splat(a[r * a_stride]);
      TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vector line = load(b + v * kLanes, count);
        TEMPER_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(factors[r], line, sums[r][v]);
      }
    } else {
      Vector lines[kVectors];
      TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) lines[v] = load(b + v * kLanes, count);
      TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vector factor = splat(a[r * a_stride]);
        TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(factor, lines[v], sums[r][v]);
      }
    }
  }
  TEMPER_UNROLL for (int r = 0; r < kRows; ++r) {
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[r][v], c + r * gemm.c_stride + v * kLanes, count);
  }
}

/// Twelve sums fill AVX2's registers.
template <int kRows>
HWY_NOINLINE void multiply_block_rows(const BlockGemm& gemm, int64_t row) {
  int64_t column = 0;
  if constexpr (kRows <= 3) {
    for (; column + 4 * kLanes <= gemm.columns; column += 4 * kLanes)
      multiply_block_tile<kRows, 4>(gemm, row, column, kLanes);
  }
  for (; column + 2 * kLanes <= gemm.columns; column += 2 * kLanes)
    multiply_block_tile<kRows, 2>(gemm, row, column, kLanes);
  for (; column < gemm.columns; column += kLanes)
    multiply_block_tile<kRows, 1>(gemm, row, column, gemm.columns - column);
}

void multiply_block(const BlockGemm& gemm) {
  int64_t row = 0;
  for (; gemm.rows - row >= 6 && gemm.rows - row != 8; row += 6) multiply_block_rows<6>(gemm, row);
  for (; gemm.rows - row >= 4; row += 4) multiply_block_rows<4>(gemm, row);
  if (gemm.rows - row == 3) multiply_block_rows<3>(gemm, row);
  if (gemm.rows - row == 2) multiply_block_rows<2>(gemm, row);
  if (gemm.rows - row == 1) multiply_block_rows<1>(gemm, row);
}

/// What is subtracted from scores before they are exponentiated. If all are minus infinity, their weights are zero.
HWY_INLINE Vector softmax_shift(Vector largest) {
  return hn::IfThenZeroElse(hn::Eq(largest, splat(-kInfinity)), largest);
}

PartialSoftmax weigh_products(float* products, int64_t first, int64_t end, float scale, float soft_cap) {
  constexpr int64_t kStep = kInterleaved * kLanes;
  const int64_t start = first / kStep * kStep;
  const Vector hidden = splat(-kInfinity);
  Interleaved peaks{hidden, hidden, hidden, hidden};
  for (int64_t step = start; step < end; step += kStep) {
    const bool is_whole = step >= first && step + kStep <= end;
    TEMPER_UNROLL for (int i = 0; i < kInterleaved; ++i) {
      const int64_t at = step + i * kLanes;
      Vector x = load(products + at) * splat(scale);
      if (HWY_UNLIKELY(soft_cap != 0)) x = tanh(x / splat(soft_cap)) * splat(soft_cap);
      if (HWY_UNLIKELY(!is_whole)) {
        const auto lanes_before = [at](int64_t key) TEMPER_INLINE_LAMBDA {
          return hn::FirstN(kFloats, std::clamp<int64_t>(key - at, 0, kLanes));
        };
        x = hn::IfThenElse(hn::AndNot(lanes_before(first), lanes_before(end)), x, hidden);
      }
      store(x, products + at);
      peaks.parts[i] = hn::Max(peaks[i], x);
    }
  }
  const Vector largest = hn::MaxOfLanes(kFloats, hn::Max(hn::Max(peaks[0], peaks[1]), hn::Max(peaks[2], peaks[3])));

  const Vector shift = softmax_shift(largest);
  Vector total = hn::Zero(kFloats);
  for (float* scores = products + start; scores < products + end; scores += kStep) {
    const auto x = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return load(scores + i * kLanes) - shift; });
    const Power power = exp2_of_product(x, std::numbers::log2e_v<float>);
    const auto weights = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA {
      return hn::IfThenZeroElse(hn::Lt(x[i], splat(kLeastExponent)), power.near[i] * power.whole[i]);
    });
    TEMPER_UNROLL for (int i = 0; i < kInterleaved; ++i) store(weights[i], scores + i * kLanes);
    total += (weights[0] + weights[1]) + (weights[2] + weights[3]);
  }
  return {hn::GetLane(largest), hn::ReduceSum(kFloats, total)};
}

void merge_softmax(PartialSoftmax more, const float* more_sum, int64_t size, PartialSoftmax& all, float* sum) {
  const float largest = std::max(all.largest, more.largest);
  const Vector shift = softmax_shift(splat(largest));
  const Vector old_factor = exp_or_zero(splat(all.largest) - shift, kLeastExponent);
  const Vector new_factor = exp_or_zero(splat(more.largest) - shift, kLeastExponent);
  all = {largest, hn::GetLane(hn::MulAdd(splat(all.total), old_factor, splat(more.total) * new_factor))};
  for (int64_t at = 0; at < size; at += kLanes) {
    const Vector added = load(more_sum + at, size - at) * new_factor;
    store(hn::MulAdd(load(sum + at, size - at), old_factor, added), sum + at, size - at);
  }
}

constexpr PagedAttentionKernels kPagedAttentionKernels{multiply_block, weigh_products, merge_softmax};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const PagedAttentionKernels& paged_attention_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kPagedAttentionKernels);
}

}  // namespace temper::cpu
#endif
