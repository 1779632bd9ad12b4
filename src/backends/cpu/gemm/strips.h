// Quantised weights as the strips of `simd/quantized_kernels.h`.
#pragma once

#include <functional>
#include <span>

#include "backends/cpu/host.h"
#include "backends/cpu/simd/quantized_kernels.h"
#include "backends/device.h"

namespace temper::cpu {

/// A matrix whose rows are interleaved by as many as a vector has lanes, in units of 1, 2 or 4 bytes.
class InterleavedRows {
 public:
  InterleavedRows() = default;
  InterleavedRows(const Tensor& matrix, int64_t unit_bytes, int64_t lanes, SharedWeights* shared);

  /// Null for an object that has no matrix.
  const std::byte* strip(int64_t index) const;
  std::span<const std::byte> bytes() const;
  /// Writes the matrix again.
  void unpack(void* to) const;

 private:
  int64_t rows_ = 0;
  int64_t row_bytes_ = 0;
  int64_t unit_bytes_ = 1;
  int64_t lanes_ = 1;
  Memory memory_;
};

class StripWeights {
 public:
  /// The problem is a quantised matmul with constant weights.
  StripWeights(const Host& host, const Problem& problem, SharedWeights* shared);

  int64_t lanes() const { return lanes_; }
  /// `first_column` is a multiple of the lanes.
  Strips strips(int64_t first_column, int64_t columns) const;
  std::span<const std::byte> code_bytes() const { return codes_.bytes(); }
  /// As `Kernel::unpacker`.
  std::function<void(void* to)> unpacker(int input) const;

 private:
  const Problem& problem_;
  const QuantizedMatMulProblem& matmul_;
  int64_t lanes_;
  InterleavedRows codes_;
  InterleavedRows scales_;
  InterleavedRows zero_points_;
};

}  // namespace temper::cpu
