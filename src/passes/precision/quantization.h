// Quantising an f32 graph to 8 bits, from the ranges that its tensors have on samples.
#pragma once

#include <optional>
#include <vector>

#include "passes/precision/samples.h"
#include "temper/options.h"

namespace temper {

/// How one GEMM reads its input: as `(x - centres) * factors`, quantised to 256 levels. FP8 derives its range from the
/// same scale.
struct InputQuantization {
  /// By channel, and only for a matmul. They even out the few huge channels that transformers have, at the cost of the
  /// weights' columns, which are divided by the factors.
  std::vector<float> centres;
  std::vector<float> factors;
  std::vector<float> means;  ///< By channel, for cancelling the average error that rounding the weights causes.
  double scale = 1;
  int zero_point = 0;
};

/// An entry for each GEMM node, in the graph's order. Casts may come and go without changing that.
using QuantizationPlan = std::vector<std::optional<InputQuantization>>;

/// Whether it is a matmul or a convolution with constant f32 weights, and enough input channels to gain by it.
bool suits_quantization(const Graph& graph, const Node& gemm);

/// Plans for the GEMMs that suit it.
QuantizationPlan calibrate_inputs(const Graph& graph, const Samples& samples, CalibrationMethod method);

/// By node: the slices, concatenations, max pools and other moves whose results only reach planned convolutions, and
/// can therefore be bytes.
std::vector<bool> find_byte_moves(const Graph& graph, const QuantizationPlan& plan);
/// Gives one grid to the inputs of convolutions that those moves connect, so that nothing is requantised between them.
void share_grids(const Graph& graph, const std::vector<bool>& is_byte_move, QuantizationPlan& plan);

/// Puts `Quantize` and `Dequantize` before each planned GEMM, and stores its weights as i8 or E4M3 with a scale for
/// each output channel. Whatever else reads a convolution's input, such as a residual addition, reads the same bytes.
/// The GEMM itself gets `float_type`, in which a device without kernels for bytes computes it.
Graph quantize_gemms(const Graph& graph, const QuantizationPlan& plan, Quantization format, DType float_type);

}  // namespace temper
