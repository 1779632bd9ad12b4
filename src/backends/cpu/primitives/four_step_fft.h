// An FFT of a length without prime factors above 7. The samples are seen as a matrix: its columns are transformed,
// multiplied by twiddle factors and transposed, and then transformed again. Both halves work on a strip of columns at a
// time, which stays in cache and is a task of its own. The tables grow with the root of the length.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "backends/cpu/loop/access.h"
#include "backends/cpu/simd/fft.h"
#include "backends/cpu/simd/movement.h"

namespace temper::cpu {

/// `exp(-2 pi i k / period)` for any `k` below the period, as a product of two entries of small tables.
class UnitRoots {
 public:
  explicit UnitRoots(int64_t period) : shift_((std::bit_width(static_cast<uint64_t>(period)) + 1) / 2) {
    for (int64_t k = 0; k < int64_t{1} << shift_; ++k) fine_.push_back(exactly(k, period));
    for (int64_t k = 0; k < period; k += int64_t{1} << shift_) coarse_.push_back(exactly(k, period));
  }

  template <class T>
  std::complex<T> at(int64_t k) const {
    const std::complex<double> a = coarse_[k >> shift_];
    const std::complex<double> b = fine_[k & ((int64_t{1} << shift_) - 1)];
    return {static_cast<T>(a.real() * b.real() - a.imag() * b.imag()),
            static_cast<T>(a.real() * b.imag() + a.imag() * b.real())};
  }

  static std::complex<double> exactly(int64_t k, int64_t period) {
    return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(period));
  }

 private:
  int shift_;
  std::vector<std::complex<double>> fine_;
  std::vector<std::complex<double>> coarse_;
};

/// Empty for 1, and null if there is a larger prime factor.
inline std::optional<std::vector<int>> fft_radices(int64_t length) {
  std::vector<int> radices;
  for (const int radix : {4, 2, 3, 5, 7}) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

template <class T>
class FourStepFft {
 public:
  /// The input is read this far beyond its last element.
  static constexpr int64_t kSlack = kStripColumns;

  FourStepFft(InstructionSet set, int64_t length)
      : kernels_(fft_kernels<T>(set)),
        movement_(movement_kernels(set)),
        first_(best_rows(length)),
        second_(length / first_.length),
        twiddles_(length),
        strip_twiddles_(2 * first_.length * kStripColumns) {
    for (int64_t i = 0; i < first_.length * kStripColumns; ++i) {
      const std::complex<T> root = twiddles_.at<T>(i / kStripColumns * (i % kStripColumns) % length);
      strip_twiddles_[i] = root.real();
      strip_twiddles_[i + first_.length * kStripColumns] = root.imag();
    }
  }

  int64_t length() const { return first_.length * second_.length; }
  int64_t scratch_elements() const { return 4 * plane_elements() + 2 * first_.length; }
  /// Of the elements between the two halves.
  int64_t middle_elements() const { return second_.length * middle_stride(); }
  int64_t first_strips() const { return ceil_div(second_.length, kStripColumns); }
  int64_t second_strips() const { return ceil_div(first_.length, kStripColumns); }

  void run_first(int64_t strip, Planes<T> input, Planes<T> middle, T* scratch) const {
    const int64_t rows = first_.length;
    const int64_t column = strip * kStripColumns;
    const Planes<T> done = transform(first_, input + column, second_.length, scratch);
    auto* row_factors = reinterpret_cast<std::complex<T>*>(scratch + 4 * plane_elements());
    for (int64_t row = 0; row < rows; ++row) row_factors[row] = twiddles_.at<T>(row * column);
    T* const table = const_cast<T*>(strip_twiddles_.data());
    kernels_.twist(done, {table, table + rows * kStripColumns}, row_factors, rows);
    const int64_t columns = std::min(kStripColumns, second_.length - column);
    transpose(done.real, columns, middle.real + column * middle_stride());
    transpose(done.imaginary, columns, middle.imaginary + column * middle_stride());
  }

  void run_second(int64_t strip, Planes<T> middle, Planes<T> output, T* scratch) const {
    const int64_t column = strip * kStripColumns;
    const int64_t columns = std::min(kStripColumns, first_.length - column);
    if (columns == kStripColumns && second_.length > 1) {
      transform(second_, middle + column, middle_stride(), scratch, output + column, first_.length);
      return;
    }
    const Planes<T> done = transform(second_, middle + column, middle_stride(), scratch);
    copy_rows(done, kStripColumns, output + column, first_.length, second_.length, columns);
  }

 private:
  struct Side {
    int64_t length;
    std::vector<int> radices = *fft_radices(length);
    std::vector<std::complex<T>> roots;

    explicit Side(int64_t size) : length(size) {
      for (int64_t k = 0; k < length; ++k) roots.emplace_back(UnitRoots::exactly(k, length));
    }
  };

  /// The divisor that wastes the fewest lanes, and keeps both sides short.
  static int64_t best_rows(int64_t length) {
    const auto cost = [&](int64_t rows) {
      const int64_t columns = length / rows;
      return rows * round_up(columns, kStripColumns) + columns * round_up(rows, kStripColumns) +
             kStripColumns * (rows + columns);
    };
    int64_t best = 1;
    for (int64_t rows = 2; rows * rows <= length; ++rows) {
      if (length % rows == 0 && cost(rows) < cost(best)) best = rows;
    }
    return best;
  }

  // Both sizes are an odd number of cache lines, so that a column or a row of planes does not fall into one set.
  static int64_t in_odd_lines(int64_t elements) { return (ceil_div(elements, kStripColumns) | 1) * kStripColumns; }
  int64_t middle_stride() const { return in_odd_lines(first_.length); }
  int64_t plane_elements() const { return in_odd_lines(second_.length * kStripColumns); }

  static void copy_rows(Planes<T> from, int64_t from_stride, Planes<T> to, int64_t to_stride, int64_t rows,
                        int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(from.real + row * from_stride, columns, to.real + row * to_stride);
      std::copy_n(from.imaginary + row * from_stride, columns, to.imaginary + row * to_stride);
    }
  }

  /// The result is a dense strip in the scratch memory, unless `last` says where the last pass writes.
  Planes<T> transform(const Side& side, Planes<T> from, int64_t from_stride, T* scratch, Planes<T> last = {},
                      int64_t last_stride = 0) const {
    Planes<T> to{scratch, scratch + plane_elements()};
    Planes<T> other = to + 2 * plane_elements();
    if (side.length == 1) {
      copy_rows(from, 0, to, 0, 1, kStripColumns);
      return to;
    }
    int64_t done = 1;
    for (const int radix : side.radices) {
      const bool ends = last.real != nullptr && done * radix == side.length;
      kernels_.pass(radix, side.length, done, side.roots.data(), from, from_stride, ends ? last : to,
                    ends ? last_stride : kStripColumns);
      done *= radix;
      from = to;
      from_stride = kStripColumns;
      std::swap(to, other);
    }
    return from;
  }

  /// The columns beyond the matrix become zeros, since garbage may be subnormal and slow.
  void transpose(const T* strip, int64_t columns, T* to) const {
    const int64_t rows = first_.length;
    if constexpr (sizeof(T) == 4) {
      movement_.transpose(strip, kStripColumns, rows, columns, to, middle_stride());
    } else {
      store_tile(Slab::of(strip, kStripColumns), sizeof(T), {rows, columns}, to, {0, 1, middle_stride()});
    }
    for (int64_t column = 0; column < columns && rows % kStripColumns != 0; ++column)
      std::fill_n(to + column * middle_stride() + rows, kStripColumns - rows % kStripColumns, T{0});
  }

  const FftKernels<T>& kernels_;
  const MovementKernels& movement_;
  Side first_;  // The shorter one.
  Side second_;
  UnitRoots twiddles_;
  std::vector<T> strip_twiddles_;  // Those of the first strip, as two planes. Other strips' differ by a factor a row.
};

}  // namespace temper::cpu
