// The softmax of attention, on one row of scores or on a block of them.
#include "backends/cpu/simd/softmax.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/targets.h"
#include "support/integers.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/softmax.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/bf16_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

// Weights below e^-70 change nothing, and would make the following GEMM work on slow subnormal numbers.
constexpr float kLeastExponent = -70;
constexpr float kLog2e = std::numbers::log2e_v<float>;

/// What is subtracted from scores. Those that are all -inf stay so.
HWY_INLINE Vector as_shift(Vector largest) { return hn::IfThenZeroElse(hn::Eq(largest, splat(-kInfinity)), largest); }

float exponentiate(float* scores, int64_t count, float scale, const float* mask) {
  Vector largest = splat(-kInfinity);
  const auto prepare = [&](int64_t i, int64_t lanes) HWY_ATTR {
    Vector x = load(scores + i, lanes) * splat(scale);
    if (mask != nullptr) x += load(mask + i, lanes);
    if (lanes < kLanes) x = hn::IfThenElse(hn::FirstN(kFloats, lanes), x, splat(-kInfinity));
    store(x, scores + i);
    largest = hn::Max(largest, x);
  };
  const int64_t whole = count / kLanes * kLanes;
  for (int64_t i = 0; i < whole; i += kLanes) prepare(i, kLanes);
  if (whole < count) prepare(whole, count - whole);
  largest = as_shift(hn::MaxOfLanes(kFloats, largest));

  Vector sum = hn::Zero(kFloats);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector weight = exp_or_zero(load(scores + i) - largest, kLeastExponent);
    store(weight, scores + i);
    sum += weight;
  }
  const float total = hn::ReduceSum(kFloats, sum);
  return total == 0 ? 0 : 1 / total;
}

/// Scales and masks a vector of queries' scores in place, fills them up to a multiple of `kInterleaved` keys, and gives
/// the largest.
template <bool kIsPlain>
HWY_INLINE Vector prepare_scores(const ScoreBlock& block, int64_t column) {
  const Vector scale = splat(block.scale);
  const Vector query = hn::Iota(kFloats, static_cast<float>(column));
  const Vector hidden = splat(-kInfinity);
  Interleaved largest{hidden, hidden, hidden, hidden};
  for (int64_t first = 0; first < block.keys; first += kInterleaved) {
    TEMPER_UNROLL for (int i = 0; i < kInterleaved; ++i) {
      const int64_t key = first + i;
      const int64_t at = key * block.width + column;
      Vector x = hidden;
      if (HWY_LIKELY(key < block.keys)) {
        x = load(block.scores + at) * scale;
        if constexpr (!kIsPlain) {
          if (block.keep != nullptr) x = hn::IfThenZeroElse(hn::Eq(load(block.keep + at), splat(0)), x);
          if (block.mask != nullptr) x += load(block.mask + at);
          if (key > block.diagonal)
            x = hn::IfThenElse(hn::Lt(query, splat(static_cast<float>(key - block.diagonal))), hidden, x);
        }
      }
      store(x, block.scores + at);
      largest.parts[i] = hn::Max(largest[i], x);
    }
  }
  return hn::Max(hn::Max(largest[0], largest[1]), hn::Max(largest[2], largest[3]));
}

/// Gives the sum of the weights.
HWY_INLINE Vector exponentiate_scores(float* scores, int64_t keys, int64_t width, Vector largest) {
  Vector total = hn::Zero(kFloats);
  for (int64_t key = 0; key < keys; key += kInterleaved, scores += kInterleaved * width) {
    const auto x = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return load(scores + i * width) - largest; });
    const Power power = exp2_of_product(x, kLog2e);
    const auto weights = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA {
      return hn::IfThenZeroElse(hn::Lt(x[i], splat(kLeastExponent)), power.near[i] * power.whole[i]);
    });
    TEMPER_UNROLL for (int i = 0; i < kInterleaved; ++i) store(weights[i], scores + i * width);
    total += (weights[0] + weights[1]) + (weights[2] + weights[3]);
  }
  return total;
}

/// Likewise for the weights `2^(factor * (x - shift))`, or else `2^(factor * x - shift)`, which it leaves in pairs.
template <bool kShiftsBefore>
HWY_INLINE Vector exponentiate_in_pairs(float* scores, int64_t keys, int64_t width, float factor, Vector shift) {
  Vector total = hn::Zero(kFloats);
  float* pairs = scores;
  for (int64_t key = 0; key < keys; key += kInterleaved, scores += kInterleaved * width, pairs += 2 * width) {
    const auto x = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA {
      const Vector score = load(scores + i * width);
      return kShiftsBefore ? (score - shift) * splat(factor) : hn::MulSub(score, splat(factor), shift);
    });
    const Interleaved weights = rough_exp2(x, kLeastExponent * kLog2e);
    store(bf16_pair(weights[0], weights[1]), pairs);
    store(bf16_pair(weights[2], weights[3]), pairs + width);
    total += (weights[0] + weights[1]) + (weights[2] + weights[3]);
  }
  return total;
}

/// As `prepare_scores` for a positive scale and no mask, but it leaves the scores unscaled.
HWY_INLINE Vector largest_plain_score(const ScoreBlock& block, int64_t column) {
  const Vector hidden = splat(-kInfinity);
  for (int64_t key = block.keys; key % kInterleaved != 0; ++key)
    store(hidden, block.scores + key * block.width + column);
  Interleaved largest{hidden, hidden, hidden, hidden};
  for (int64_t first = 0; first < block.keys; first += kInterleaved) {
    TEMPER_UNROLL for (int i = 0; i < kInterleaved; ++i) largest.parts[i] =
        hn::Max(largest[i], load(block.scores + (first + i) * block.width + column));
  }
  return hn::Max(hn::Max(largest[0], largest[1]), hn::Max(largest[2], largest[3])) * splat(block.scale);
}

/// Turns a vector of queries' scores into weights, and gives their sum. It raises `largest` to the largest score.
HWY_INLINE Vector weigh_column(const ScoreBlock& block, int64_t column, bool in_pairs, Vector& largest) {
  float* const scores = block.scores + column;
  const bool is_plain = block.mask == nullptr && block.keep == nullptr && block.diagonal >= block.keys - 1;
  if (in_pairs && is_plain && block.scale > 0) {
    // One multiply-add then scales and shifts. Its error grows with the shift, and is 3e-5 at this one.
    constexpr float kLargestFusedShift = 256;
    const Vector raised = hn::Max(largest, largest_plain_score(block, column));
    if (hn::AllTrue(kFloats, hn::Le(hn::Abs(raised), splat(kLargestFusedShift)))) {
      largest = raised;
      return exponentiate_in_pairs<false>(scores, block.keys, block.width, block.scale * kLog2e,
                                          raised * splat(kLog2e));
    }
  }
  largest = hn::Max(largest, is_plain ? prepare_scores<true>(block, column) : prepare_scores<false>(block, column));
  return in_pairs ? exponentiate_in_pairs<true>(scores, block.keys, block.width, kLog2e, as_shift(largest))
                  : exponentiate_scores(scores, block.keys, block.width, as_shift(largest));
}

HWY_NOINLINE void weigh_block(const ScoreBlock& shared, bool in_pairs) {
  static_assert(kInterleaved == ScoreBlock::kKeyMultiple);
  const ScoreBlock block = shared;  // A copy stays in registers, since no store can change it.
  for (int64_t column = 0; column < block.width; column += kLanes) {
    const Vector before = load(block.largest + column);
    Vector largest = before;
    const Vector total = weigh_column(block, column, in_pairs, largest);
    store(largest, block.largest + column);

    const Vector correction = exp_or_zero(before - as_shift(largest), kLeastExponent);
    store(hn::MulAdd(load(block.totals + column), correction, total), block.totals + column);
    if (hn::AllTrue(kFloats, hn::Eq(correction, splat(1)))) continue;
    float* sums = block.sums + column;
    for (int64_t row = 0; row < block.sum_rows; ++row, sums += block.width) store(load(sums) * correction, sums);
  }
}

void weigh(const ScoreBlock& block) { weigh_block(block, false); }
void weigh_in_pairs(const ScoreBlock& block) { weigh_block(block, true); }

void normalise(float* sums, int64_t rows, int64_t width, const float* factors) {
  for (int64_t column = 0; column < width; column += kLanes) {
    const Vector factor = load(factors + column);
    const auto is_empty = hn::Eq(factor, splat(0));
    for (int64_t at = column; at < rows * width; at += width)
      store(hn::IfThenZeroElse(is_empty, load(sums + at) * factor), sums + at);
  }
}

Extremes extremes(const Rows& rows, int64_t columns) {
  Vector least = splat(kInfinity);
  Vector greatest = splat(-kInfinity);
  auto has_nan = hn::MaskFalse(kFloats);
  for (int64_t row = 0; row < rows.count; ++row) {
    const float* const from = rows.first + row * rows.stride;
    for (int64_t at = 0; at < columns; at += kLanes) {
      const Vector x =
          at + kLanes <= columns ? load(from + at) : hn::LoadNOr(splat(*from), kFloats, from + at, columns - at);
      least = hn::Min(least, x);
      greatest = hn::Max(greatest, x);
      has_nan = hn::Or(has_nan, hn::IsNaN(x));
    }
  }
  if (!hn::AllFalse(kFloats, has_nan)) return {NAN, NAN};
  return {hn::ReduceMin(kFloats, least), hn::ReduceMax(kFloats, greatest)};
}

#if HWY_TARGET != HWY_SCALAR
/// Four elements of every fourth row.
template <class D>
HWY_INLINE hn::Vec<D> load_quarters(D d, const float* const* rows, int64_t column) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, rows[0] + column);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quarters(half, rows + hn::MaxLanes(half), column), load_quarters(half, rows, column));
  }
}

// The loads move elements between 128-bit blocks, so the shuffles stay within them, where they are cheapest.
HWY_INLINE void transpose_four_columns(const float* const* rows, int64_t column, float* to, int64_t width) {
  const hn::Repartition<uint64_t, Floats> pairs;
  const auto in = Interleaved::of([&](int i) TEMPER_INLINE_LAMBDA { return load_quarters(kFloats, rows + i, column); });
  const auto store_two = [&](Vector upper_rows, Vector lower_rows, float* first) TEMPER_INLINE_LAMBDA {
    const auto a = hn::BitCast(pairs, upper_rows);
    const auto b = hn::BitCast(pairs, lower_rows);
    store(hn::BitCast(kFloats, hn::InterleaveLower(pairs, a, b)), first);
    store(hn::BitCast(kFloats, hn::InterleaveUpper(pairs, a, b)), first + width);
  };
  store_two(hn::InterleaveLower(kFloats, in[0], in[1]), hn::InterleaveLower(kFloats, in[2], in[3]), to);
  store_two(hn::InterleaveUpper(kFloats, in[0], in[1]), hn::InterleaveUpper(kFloats, in[2], in[3]), to + 2 * width);
}
#endif

void transpose(const Rows& from, int64_t columns, float* to, int64_t width) {
  for (int64_t first = 0; first < from.count; first += kLanes) {
    const float* rows[kLanes];
    for (int i = 0; i < kLanes; ++i) rows[i] = from.first + std::min(first + i, from.count - 1) * from.stride;
    int64_t column = 0;
#if HWY_TARGET != HWY_SCALAR
    for (; column + 4 <= columns; column += 4) transpose_four_columns(rows, column, to + column * width + first, width);
#endif
    for (; column < columns; ++column)
      for (int i = 0; i < kLanes; ++i) to[column * width + first + i] = rows[i][column];
  }
}

constexpr BlockSoftmaxKernels kBlockSoftmaxKernels{weigh, weigh_in_pairs, normalise, extremes, transpose};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

SoftmaxFunction softmax_kernel(InstructionSet set) { return TEMPER_FOR_INSTRUCTION_SET(set, exponentiate); }

const BlockSoftmaxKernels& block_softmax_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kBlockSoftmaxKernels);
}

}  // namespace temper::cpu
#endif
