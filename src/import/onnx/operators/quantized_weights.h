// Keeping the constant weights of quantised models packed. Each function gives null for what `DequantizeWeights` cannot
// hold, or what is malformed: the caller then writes the operator out in primitives, and reports any fault.
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

/// The operands of a `MatMulNBits` as those of a `MatMul`.
struct MatMulOperands {
  Value x;
  Value weights;
};
std::optional<MatMulOperands> packed_n_bits_operands(Builder& b, const Call& node);

/// What `DequantizeLinear` gives for a matrix in blocks along `axis`.
Value packed_block_weights(Builder& b, Value codes, Value scale, Value zero_point, int axis, int64_t block_size);

/// The whole table of a `GatherBlockQuantized` that gathers rows.
Value packed_gather_table(Builder& b, const Call& node);

}  // namespace temper::onnx
