// Quantised weights on the GPU, as `device/gemm/quantized_loader.cuh` reads them:
//
//   codes                   [tile, step, vector, lane] of 16 bytes
//   scales and zero points  [tile, record, column % 8, span, column / 8]
//
// There is a record for each step, or for each group if that is whole steps. Plain weights whose K is whole steps are
// not packed, so that the kernels for any number of rows can share them.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "backends/cuda/gpu.h"
#include "backends/tactic.h"

namespace temper::cuda {

/// A matmul whose constant weights can stream through registers: quantised ones, or plain f16 or bf16, which are their
/// own codes. Each operand is a whole input of the step. It refers to its problem.
struct StreamedMatMul {
  const Problem* problem = nullptr;
  int x = 0;
  int codes = 0;
  std::optional<int> scales;
  std::optional<int> zero_points;
  Dim m;
  int64_t n = 0;
  int64_t k = 0;
  DType code_type = DType::kU4;
  int64_t group_size = 0;

  static std::optional<StreamedMatMul> of(const Problem& problem);

  DType activation_type() const { return problem->inputs[x].dtype; }
  const loop::Program& epilogue() const { return problem->epilogue()->program; }
  bool is_read_in_place() const;
  /// Whether the packed copy is all that a kernel needs of that input.
  bool is_packed(int input) const;
};

class QuantizedLayout {
 public:
  static constexpr int kTileColumns = 16;
  static constexpr int kStepDepth = 64;

  explicit QuantizedLayout(const StreamedMatMul& matmul);

  int64_t tiles() const { return ceil_div(matmul_.n, kTileColumns); }
  int64_t steps() const { return ceil_div(matmul_.k, kStepDepth); }
  /// What one lane holds of a step of a tile.
  int fragment_registers() const;
  /// Of one tile, with the records that so many consecutive steps may touch.
  int64_t most_bytes_of_steps(int64_t count) const;
  int64_t size_bytes() const { return starts_.back(); }

  /// Defines the type `Weights`, a `QuantizedLoader` or an `InPlaceLoader`.
  std::string definition() const;
  /// Null if the GPU is not present, or the weights are read in place.
  Memory upload(const Gpu& gpu, SharedWeights* shared) const;
  /// The value of a `Weights`, for the result of `upload`.
  std::array<const char*, 3> loader_at(const Memory& packed, const Arguments& arguments) const;

 private:
  int64_t record_depth() const { return span_ == kStepDepth ? matmul_.group_size : kStepDepth; }
  int64_t records() const { return ceil_div(matmul_.k, record_depth()); }
  /// What a lane has of a record.
  int64_t parameter_bytes(std::optional<int> input) const;
  void pack_codes(char* to) const;
  void pack_parameters(int input, char* to) const;

  StreamedMatMul matmul_;
  const Problem& problem_;
  int span_;
  std::array<int64_t, 4> starts_{};  // Of the three parts, and their end.
};

}  // namespace temper::cuda
