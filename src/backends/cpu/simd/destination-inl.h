// Storing sums to a `Destination`.
#if defined(TEMPER_SIMD_DESTINATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEMPER_SIMD_DESTINATION_INL_H
#undef TEMPER_SIMD_DESTINATION_INL_H
#else
#define TEMPER_SIMD_DESTINATION_INL_H
#endif

#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/simd/math-inl.h"

/// Arrays of vectors only become registers if every loop over them is unrolled.
#define TEMPER_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {

inline constexpr int kLineElements = 64 / sizeof(float);

/// Hides a value from the optimiser. It would otherwise work out the address of every row ahead of the loops, and then
/// have no registers to keep them in.
template <class T>
HWY_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Adds to each of the first `rows` sums a vector of its row, of which `count` elements exist.
template <int kRows>
HWY_INLINE void add_rows(Vector (&sums)[kRows], int64_t rows, const float* from, int64_t stride, int64_t count) {
  TEMPER_UNROLL for (int row = 0; row < kRows; ++row, from = opaque(from + stride)) {
    if (row < rows) sums[row] += load(from, count);
  }
}

/// Finishes a vector of columns, of which `count` exist, in each of the first `rows` rows.
template <int kRows>
HWY_INLINE void finish(Vector (&sums)[kRows], int64_t rows, const Destination& to, int64_t column, int64_t count) {
  if (to.bias != nullptr) {
    const Vector bias = load(to.bias + column, count);
    TEMPER_UNROLL for (Vector& sum : sums) sum += bias;
  }
  if (to.residual != nullptr) add_rows(sums, rows, to.residual + column, to.residual_stride, count);
  if (to.has_low) {
    TEMPER_UNROLL for (Vector& sum : sums) sum = at_least(sum, splat(to.low));
  }
  if (to.has_high) {
    TEMPER_UNROLL for (Vector& sum : sums) sum = at_most(sum, splat(to.high));
  }
  float* data = to.data + column;
  const int64_t stride = to.row_stride;
  TEMPER_UNROLL for (int row = 0; row < kRows; ++row, data = opaque(data + stride)) {
    if (row < rows) store(sums[row], data, count);
  }
}

}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
