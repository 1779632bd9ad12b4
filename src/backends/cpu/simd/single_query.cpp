#include "backends/cpu/simd/single_query.h"

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/single_query.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

constexpr int kChains = 4;

/// The rows of a cache lie too far apart for the processor to fetch them ahead by itself.
HWY_INLINE void fetch_later_row(const float* element, const Rows& rows) {
  constexpr int kRowsAhead = 8;
  __builtin_prefetch(element + kRowsAhead * rows.stride);
}

template <int kKeys>
HWY_INLINE void score_some(const float* query, const Rows& keys, int64_t first, int64_t size, float* scores) {
  Vector sums[kKeys];
  TEMPER_UNROLL for (Vector& sum : sums) sum = hn::Zero(kFloats);
  for (int64_t at = 0; at < size; at += kLanes) {
    const Vector x = load(query + at, size - at);
    TEMPER_UNROLL for (int i = 0; i < kKeys; ++i) {
      const float* key = keys.first + (first + i) * keys.stride + at;
      fetch_later_row(key, keys);
      sums[i] = hn::MulAdd(x, load(key, size - at), sums[i]);
    }
  }
  TEMPER_UNROLL for (int i = 0; i < kKeys; ++i) scores[first + i] = hn::ReduceSum(kFloats, sums[i]);
}

template <int kKeys>
HWY_INLINE void score_for_all(const Rows& queries, const Rows& keys, int64_t first, int64_t size,
                              const Destination& to) {
  for (int64_t i = 0; i < queries.count; ++i)
    score_some<kKeys>(queries.first + i * queries.stride, keys, first, size, to.data + i * to.row_stride);
}

void score_group(const Rows& queries, const Rows& keys, int64_t size, const Destination& scores) {
  int64_t key = 0;
  for (; key + kChains <= keys.count; key += kChains) score_for_all<kChains>(queries, keys, key, size, scores);
  for (; key < keys.count; ++key) score_for_all<1>(queries, keys, key, size, scores);
}

void score(const float* query, const Rows& keys, int64_t size, float* scores) {
  score_group({1, query}, keys, size, {scores});
}

/// Each vector has `count` elements, or is whole.
template <int kVectors>
HWY_INLINE void mix_some(const float* weights, const Rows& values, int64_t first, int64_t count, float* to) {
  Vector sums[kVectors];
  TEMPER_UNROLL for (Vector& sum : sums) sum = hn::Zero(kFloats);
  const float* value = values.first + first;
  for (int64_t row = 0; row < values.count; ++row, value += values.stride) {
    TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) {
      if (v * kLanes % kLineElements == 0) fetch_later_row(value + v * kLanes, values);
      sums[v] = hn::MulAdd(splat(weights[row]), load(value + v * kLanes, count), sums[v]);
    }
  }
  TEMPER_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[v], to + first + v * kLanes, count);
}

void mix(const float* weights, const Rows& values, int64_t size, float* to) {
  int64_t at = 0;
  for (; at + kChains * kLanes <= size; at += kChains * kLanes) mix_some<kChains>(weights, values, at, kLanes, to);
  for (; at < size; at += kLanes) mix_some<1>(weights, values, at, size - at, to);
}

constexpr SingleQueryKernels kSingleQueryKernels{score, score_group, mix};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const SingleQueryKernels& single_query_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kSingleQueryKernels);
}

}  // namespace temper::cpu
#endif
