// Quantised weights on the GPU, as `device/gemm/quantized_loader.cuh` reads them:
//
//   codes                   [tile, step, vector, lane] of 16 bytes
//   scales and zero points  [tile, record, column % 8, span, column / 8]
//
// There is a record for each step, or for each group if that is whole steps.
#pragma once

#include <array>
#include <string>

#include "backends/cuda/gpu.h"
#include "backends/tactic.h"

namespace temper::cuda {

/// It refers to its problem, which is a quantised matmul with constant weights.
class QuantizedLayout {
 public:
  static constexpr int kTileColumns = 16;
  static constexpr int kStepDepth = 64;

  explicit QuantizedLayout(const Problem& problem);

  int64_t tiles() const { return ceil_div(matmul_.n, kTileColumns); }
  int64_t steps() const { return ceil_div(matmul_.k, kStepDepth); }
  /// What one lane holds of a step of a tile.
  int fragment_registers() const;
  int64_t size_bytes() const { return starts_.back(); }

  /// Defines the type `Weights`, a `QuantizedLoader`.
  std::string definition() const;
  /// Null if the GPU is not present.
  Memory upload(const Gpu& gpu, SharedWeights* shared) const;
  /// The value of a `Weights`, for the result of `upload`.
  std::array<const char*, 3> loader_at(const Memory& packed) const;

 private:
  int64_t record_depth() const { return span_ == kStepDepth ? matmul_.group_size : kStepDepth; }
  int64_t parameter_bytes(int input) const;
  void pack_codes(char* to) const;
  void pack_parameters(int input, char* to) const;

  const Problem& problem_;
  const QuantizedMatMulProblem& matmul_;
  int span_;
  std::array<int64_t, 4> starts_{};  // Of the three parts, and their end.
};

}  // namespace temper::cuda
