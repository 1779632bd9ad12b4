// The innermost loops for group-quantised weights, under the terms of `kernels.h`.
//
// A strip is as many columns of the weights as a vector has lanes. Its codes are [K / codes in a word, lanes] of 32-bit
// words, and its scales and zero points are [groups, lanes]. So each lane sums one column, and nothing is ever added
// across lanes.
#pragma once

#include <array>

#include "backends/cpu/simd/kernels.h"

namespace temper::cpu {

/// Some neighbouring strips.
struct Strips {
  DType code_type = DType::kU4;
  int64_t group_size = 0;
  int64_t groups = 0;
  int64_t columns = 0;  ///< That exist: the last strip is padded.
  const std::uint32_t* codes = nullptr;
  const std::byte* scales = nullptr;
  const std::byte* zero_points = nullptr;  ///< Null if they are the default.
  bool has_f16_scales = false;
  bool has_f32_zero_points = false;
};

/// Activations of one row as bytes, in the order in which a kernel meets the codes.
struct ByteBlock {
  static constexpr int kSize = 32;
  std::array<std::int8_t, kSize> bytes;
  float scale;
  float sum;  ///< Of the bytes, times the scale.
};

struct QuantizedKernels {
  static constexpr int64_t kMostByteRows = 32;

  /// One row of f32, padded with zeros to whole groups, times the strips.
  void (*multiply_row)(const float* x, const Strips& strips, const Destination& to);
  /// The weights from `first_k` on as a panel for `GemmKernels::multiply`. Both numbers are multiples of 16.
  void (*widen)(const Strips& strips, int64_t first_k, int64_t depth, float* panel);
  /// A block that is not finite gets such a scale. The blocks go `stride` apart.
  void (*quantize_row)(const float* x, int64_t blocks, DType code_type, ByteBlock* to, int64_t stride);

  /// `x` is [blocks, rows]. The codes are integers, in groups of whole blocks.
  using ByteFunction = void (*)(const ByteBlock* x, int64_t rows, const Strips& strips, const Destination& to);
  ByteFunction multiply_bytes;
  /// The same if `has_int8_dot`.
  ByteFunction multiply_bytes_by_dot;
};
const QuantizedKernels& quantized_kernels(InstructionSet set);

}  // namespace temper::cpu
