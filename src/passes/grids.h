// Recognising quantised tensors, and the GEMMs between them.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace temper {

/// The one scale and zero point of a tensor of 8-bit integers.
struct Grid {
  double scale = 1;
  double zero_point = 0;
  DType dtype = DType::kU8;

  bool operator==(const Grid&) const = default;
};

/// From the inputs of a `Quantize` or a `Dequantize`.
std::optional<Grid> grid_of(const Values& inputs);
std::optional<Grid> grid_of(const Graph& graph, const Node& node);
/// Nothing unless a `Dequantize` makes the value.
std::optional<Grid> dequantized_grid(Value value);

/// `op` is a `Quantize` or a `Dequantize`.
Value apply_on_grid(Builder& b, const Op& op, Value x, const Grid& grid);

/// Whether quantising the result is the same as quantising each input: it moves elements, or takes their maximum.
bool commutes_with_quantize(const Op& op);

/// Whether it is a float matmul or convolution of a dequantised activation by dequantised constant weights, all of 8
/// bits, which some device multiplies as they are stored. The operands may have been cast since.
bool is_quantized_gemm(const Graph& graph, const Node& node);
/// The operand of such a GEMM, before any cast.
Value before_cast(Value operand);

}  // namespace temper
