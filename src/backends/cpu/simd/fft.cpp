#include "backends/cpu/simd/fft.h"

#include "backends/cpu/simd/targets.h"

#define HWY_TARGET_INCLUDE "backends/cpu/simd/fft.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/destination-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Complexes {
  static constexpr hn::ScalableTag<T> kTag{};
  static constexpr int64_t kCount = hn::MaxLanes(kTag);
  hn::Vec<hn::ScalableTag<T>> real;
  hn::Vec<hn::ScalableTag<T>> imaginary;

  static HWY_INLINE Complexes of(Planes<T> from, int64_t at) {
    return {hn::LoadU(kTag, from.real + at), hn::LoadU(kTag, from.imaginary + at)};
  }
  static HWY_INLINE Complexes of(const std::complex<T>& x) {
    return {hn::Set(kTag, x.real()), hn::Set(kTag, x.imag())};
  }
  HWY_INLINE void store(Planes<T> to, int64_t at) const {
    hn::StoreU(real, kTag, to.real + at);
    hn::StoreU(imaginary, kTag, to.imaginary + at);
  }

  HWY_INLINE Complexes operator+(const Complexes& b) const { return {real + b.real, imaginary + b.imaginary}; }
  HWY_INLINE Complexes operator-(const Complexes& b) const { return {real - b.real, imaginary - b.imaginary}; }
  HWY_INLINE Complexes operator*(const Complexes& b) const {
    return {hn::NegMulAdd(imaginary, b.imaginary, real * b.real), hn::MulAdd(imaginary, b.real, real * b.imaginary)};
  }
  HWY_INLINE Complexes operator*(T b) const { return {real * hn::Set(kTag, b), imaginary * hn::Set(kTag, b)}; }
  HWY_INLINE Complexes plus_i_times(const Complexes& b) const { return {real - b.imaginary, imaginary + b.real}; }
  HWY_INLINE Complexes minus_i_times(const Complexes& b) const { return {real + b.imaginary, imaginary - b.real}; }
};

/// The DFT of `x`. An odd radix pairs each term with its mirror image, whose root is the conjugate.
template <class T, int kRadix>
HWY_INLINE void butterfly(const Complexes<T> (&x)[kRadix], const std::complex<T> (&roots)[kRadix],
                          Complexes<T> (&y)[kRadix]) {
  if constexpr (kRadix == 2) {
    y[0] = x[0] + x[1];
    y[1] = x[0] - x[1];
  } else if constexpr (kRadix == 4) {
    y[0] = (x[0] + x[2]) + (x[1] + x[3]);
    y[1] = (x[0] - x[2]).minus_i_times(x[1] - x[3]);
    y[2] = (x[0] + x[2]) - (x[1] + x[3]);
    y[3] = (x[0] - x[2]).plus_i_times(x[1] - x[3]);
  } else {
    y[0] = x[0];
    TEMPER_UNROLL for (int k = 1; k <= kRadix / 2; ++k) {
      y[0] = y[0] + (x[k] + x[kRadix - k]);
      Complexes<T> even = x[0] + (x[1] + x[kRadix - 1]) * roots[k].real();
      Complexes<T> odd = (x[1] - x[kRadix - 1]) * roots[k].imag();
      TEMPER_UNROLL for (int j = 2; j <= kRadix / 2; ++j) {
        even = even + (x[j] + x[kRadix - j]) * roots[j * k % kRadix].real();
        odd = odd + (x[j] - x[kRadix - j]) * roots[j * k % kRadix].imag();
      }
      y[k] = even.plus_i_times(odd);
      y[kRadix - k] = even.minus_i_times(odd);
    }
  }
}

template <class T, int kRadix>
void pass_of_radix(int64_t length, int64_t done, const std::complex<T>* roots, Planes<T> from, int64_t from_stride,
                   Planes<T> to, int64_t to_stride) {
  using C = Complexes<T>;
  const int64_t part = length / kRadix;
  std::complex<T> own_roots[kRadix];
  for (int k = 0; k < kRadix; ++k) own_roots[k] = roots[k * part];
  for (int64_t group = 0; group < part; group += done) {
    for (int64_t row = 0; row < done; ++row) {
#pragma GCC unroll 1
      for (int64_t column = 0; column < kStripColumns; column += C::kCount) {
        C x[kRadix];
        C y[kRadix];
        TEMPER_UNROLL for (int j = 0; j < kRadix; ++j) x[j] =
            C::of(from, (group + row + j * part) * from_stride + column);
        butterfly(x, own_roots, y);
        if (group != 0) {
          TEMPER_UNROLL for (int k = 1; k < kRadix; ++k) y[k] = y[k] * C::of(roots[group * k]);
        }
        TEMPER_UNROLL for (int k = 0; k < kRadix; ++k) y[k].store(
            to, (group * kRadix + k * done + row) * to_stride + column);
      }
    }
  }
}

template <class T>
void fft_pass(int radix, int64_t length, int64_t done, const std::complex<T>* roots, Planes<T> from,
              int64_t from_stride, Planes<T> to, int64_t to_stride) {
  const auto pass = radix == 4   ? pass_of_radix<T, 4>
                    : radix == 2 ? pass_of_radix<T, 2>
                    : radix == 3 ? pass_of_radix<T, 3>
                    : radix == 5 ? pass_of_radix<T, 5>
                                 : pass_of_radix<T, 7>;
  pass(length, done, roots, from, from_stride, to, to_stride);
}

template <class T>
void twist(Planes<T> strip, Planes<T> factors, const std::complex<T>* row_factors, int64_t rows) {
  using C = Complexes<T>;
  for (int64_t row = 0; row < rows; ++row) {
    const C factor = C::of(row_factors[row]);
    for (int64_t at = row * kStripColumns; at < (row + 1) * kStripColumns; at += C::kCount)
      (C::of(strip, at) * (C::of(factors, at) * factor)).store(strip, at);
  }
}

template <class T>
constexpr FftKernels<T> kFftKernels{fft_pass<T>, twist<T>};

}  // namespace
}  // namespace temper::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::cpu {

template <class T>
const FftKernels<T>& fft_kernels(InstructionSet set) {
  return TEMPER_FOR_INSTRUCTION_SET(set, kFftKernels<T>);
}

template const FftKernels<float>& fft_kernels(InstructionSet set);
template const FftKernels<double>& fft_kernels(InstructionSet set);

}  // namespace temper::cpu
#endif
