// A layer or RMS norm whose only reader is a linear layer, as that layer with other weights.
#pragma once

#include <optional>

#include "backends/cuda/kernels/gemm.h"

namespace temper::cuda {

/// `(x - mean) / sqrt(variance + epsilon) * gains + shifts` on each row of a dense matrix, or without the mean.
struct RowNorm {
  int x = 0;  ///< Inputs of the step.
  std::optional<int> gains;
  std::optional<int> shifts;
  int64_t channels = 0;
  bool centres = false;
  double epsilon = 0;
  std::optional<loop::Instruction> check;  ///< That `x` is finite.
};

/// Nothing unless the step is exactly that, with constant gains and shifts, from and to that type.
std::optional<RowNorm> find_row_norm(const Problem& step, DType dtype);

struct FoldedWeights {
  /// [N, K], times the gains. If the norm centres, each row adds up to zero, as nearly as its finest element allows.
  Tensor weights;
  int exponent = 0;            ///< Of the power of two that they were divided by, to keep them in range.
  std::vector<double> shifts;  ///< What the norm's shifts add to each output.
};

/// `step` is the norm's, and `gemm` has constant weights of 16 bits.
FoldedWeights fold_norm(const Problem& step, const RowNorm& norm, const Gemm& gemm);

}  // namespace temper::cuda
