// The passes of FFTs that run down the columns of a strip, so that every lane has a transform of its own.
#pragma once

#include <complex>
#include <cstdint>

#include "backends/cpu/machine.h"

namespace temper::cpu {

/// The columns of a strip: a cache line of f32, and whole vectors on every processor.
inline constexpr int64_t kStripColumns = 16;

/// Complex numbers with their parts apart.
template <class T>
struct Planes {
  T* real = nullptr;
  T* imaginary = nullptr;

  Planes operator+(int64_t offset) const { return {real + offset, imaginary + offset}; }
  /// A forward transform between swapped planes is an inverse one.
  Planes swapped() const { return {imaginary, real}; }
};

template <class T>
struct FftKernels {
  /// One pass of Stockham's FFT, which needs no reordering, of radix 2, 3, 4, 5 or 7. `done` is the product of the
  /// earlier radices, and `roots[k]` is `exp(-2 pi i k / length)`. Rows of `from` and `to` are their strides apart.
  void (*pass)(int radix, int64_t length, int64_t done, const std::complex<T>* roots, Planes<T> from,
               int64_t from_stride, Planes<T> to, int64_t to_stride);
  /// Multiplies each element of a dense strip by that of `factors`, and by its row's factor.
  void (*twist)(Planes<T> strip, Planes<T> factors, const std::complex<T>* row_factors, int64_t rows);
};

/// For `float` and `double`.
template <class T>
const FftKernels<T>& fft_kernels(InstructionSet set);

}  // namespace temper::cpu
