// Matrix multiplications that other operators are built from.
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

/// `x * factor`, without a node if that is `x`.
Value scaled(Value x, double factor);
Value swap_last_axes(Value x);
Value gemm(Builder& b, const Call& node);
Value einsum(Builder& b, const Call& node);

}  // namespace temper::onnx
