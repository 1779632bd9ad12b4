// The quantising operators, which `com.microsoft` has too.
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

Value quantize_linear(Builder& b, const Call& node);
Value dequantize_linear(Builder& b, const Call& node);

// A QLinear operator is its float form between these.
/// From the values, the scale and the zero point at `first`, as f32. Parameters that are vectors lie along `axis`.
Value dequantized_input(Builder& b, const Call& node, int first, int64_t axis = 1);
/// Its scale is the product of those of the first two operands. Null if it is left out.
Value dequantized_bias(Builder& b, const Call& node, int index);
/// With the scale and the zero point at `first`.
Value quantized_output(Builder& b, const Call& node, int first, Value y);

/// Dequantises `x` with one scale and zero point for every `block_size` elements along `axis`.
Value dequantize_blocks(Builder& b, Value x, Value scale, Value zero_point, int axis, int64_t block_size);

struct Quantized {
  Value values;
  Value scale;
  Value zero_point;
};

/// To u8, over the range that `x` happens to have.
Quantized quantize_dynamically(Builder& b, Value x);
/// `(x - x_zero) (w - w_zero)` as i32. Either zero point may be null.
Value integer_matmul(Builder& b, Value x, Value w, Value x_zero, Value w_zero);

}  // namespace temper::onnx
