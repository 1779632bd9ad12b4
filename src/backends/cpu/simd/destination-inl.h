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

/// Finishes a vector of columns, of which `count` exist, in each of the first `rows` rows.
template <int kRows>
HWY_INLINE void finish(Vector (&sums)[kRows], int64_t rows, const Destination& to, int64_t column, int64_t count) {
  if (to.bias != nullptr) {
    const Vector bias = load(to.bias + column, count);
    TEMPER_UNROLL for (Vector& sum : sums) sum += bias;
  }
  if (to.residual != nullptr) {
    TEMPER_UNROLL for (int row = 0; row < kRows; ++row) {
      if (row < rows) sums[row] += load(to.residual + row * to.residual_stride + column, count);
    }
  }
  const Vector low = splat(to.low);
  const Vector high = splat(to.high);
  float* const data = to.data + column;
  const int64_t stride = to.row_stride;
  TEMPER_UNROLL for (int row = 0; row < kRows; ++row) {
    if (row < rows) store(clamp(sums[row], low, high), data + row * stride, count);
  }
}

}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
