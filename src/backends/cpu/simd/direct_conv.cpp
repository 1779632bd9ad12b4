#include "backends/cpu/simd/direct_conv.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/direct_conv.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void convolve_pixels(const TapLine& line, int64_t pixel_stride) {
  for (int64_t pixel = 0; pixel < line.pixels; pixel += TapLine::kPixels) {
    Vector sums[TapLine::kPixels];
    TEMPER_UNROLL for (Vector& sum : sums) sum = hn::Zero(kFloats);
    const float* const first = line.input + pixel * pixel_stride;
    for (const VectorTap& tap : line.taps) {
      const Vector weight = load(line.weights + tap.weights);
      const float* const input = opaque(first + tap.input);
      TEMPER_UNROLL for (int i = 0; i < TapLine::kPixels; ++i) sums[i] =
          hn::MulAdd(load(input + i * pixel_stride), weight, sums[i]);
    }
    finish(sums, line.pixels - pixel, line.to.at(pixel, 0), 0, line.channels);
  }
}

void convolve_line(const TapLine& line) {
  if (line.pixel_stride == kLanes) return convolve_pixels(line, kLanes);
  convolve_pixels(line, line.pixel_stride);
}

void gather_vectors(const float* from, int64_t stride, int64_t count, int64_t channels, float* to) {
  for (int64_t i = 0; i < count; ++i) store(load(from + i * stride, channels), to + i * kLanes);
}

constexpr int kDotRows = 4;
constexpr int kDotColumns = 3;

HWY_INLINE void finish_element(float sum, const Destination& to) {
  if (to.bias != nullptr) sum += *to.bias;
  if (to.residual != nullptr) sum += *to.residual;
  if (to.has_low && sum < to.low) sum = to.low;
  if (to.has_high && sum > to.high) sum = to.high;
  *to.data = sum;
}

template <int kColumns>
HWY_INLINE void add_products(const float* (&rows)[kDotRows], const float* weights, int64_t column_stride, int64_t k,
                             int64_t count, Vector (&sums)[kColumns][kDotRows]) {
  Vector columns[kColumns];
  TEMPER_UNROLL for (int c = 0; c < kColumns; ++c) columns[c] = load(weights + c * column_stride + k, count);
  TEMPER_UNROLL for (int r = 0; r < kDotRows; ++r) {
    const Vector x = load(rows[r] + k, count);
    TEMPER_UNROLL for (int c = 0; c < kColumns; ++c) sums[c][r] = hn::MulAdd(x, columns[c], sums[c][r]);
  }
}

template <int kColumns>
HWY_NOINLINE void multiply_columns(const DotProducts& products, int64_t first_column) {
  const Rows left = products.rows;
  const int64_t depth = products.depth;
  const int64_t column_stride = left.taps * depth;
  for (int64_t first_row = 0; first_row < left.count; first_row += kDotRows) {
    Vector sums[kColumns][kDotRows];
    TEMPER_UNROLL for (auto& column : sums) { TEMPER_UNROLL for (Vector& sum : column) sum = hn::Zero(kFloats); }
    const float* weights = products.weights + first_column * column_stride;
    for (int64_t tap = 0; tap < left.taps; ++tap, weights += depth) {
      const float* rows[kDotRows];
      TEMPER_UNROLL for (int r = 0; r < kDotRows; ++r) {
        const int64_t row = std::min(first_row + r, left.count - 1);
        rows[r] =
            left.table != nullptr ? left.table[tap * left.stride + row] + left.skip : left.first + row * left.stride;
      }
      int64_t k = 0;
      for (; k + kLanes <= depth; k += kLanes) add_products(rows, weights, column_stride, k, kLanes, sums);
      if (k < depth) add_products(rows, weights, column_stride, k, depth - k, sums);
    }
    float totals[kDotRows][kColumns];
    TEMPER_UNROLL for (int r = 0; r < kDotRows; ++r) {
      TEMPER_UNROLL for (int c = 0; c < kColumns; ++c) totals[r][c] = hn::ReduceSum(kFloats, sums[c][r]);
    }
    for (int64_t r = 0; r < std::min<int64_t>(kDotRows, left.count - first_row); ++r) {
      for (int c = 0; c < kColumns; ++c) finish_element(totals[r][c], products.to.at(first_row + r, first_column + c));
    }
  }
}

void multiply(const DotProducts& products) {
  int64_t column = 0;
  for (; column + kDotColumns <= products.columns; column += kDotColumns)
    multiply_columns<kDotColumns>(products, column);
  if (products.columns - column == 2) multiply_columns<2>(products, column);
  if (products.columns - column == 1) multiply_columns<1>(products, column);
}

constexpr DirectConvKernels kDirectConvKernels{convolve_line, gather_vectors, multiply};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

const DirectConvKernels& direct_conv_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kDirectConvKernels);
}

}  // namespace temper::cpu
#endif
