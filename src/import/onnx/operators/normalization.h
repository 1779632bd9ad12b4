// Pieces of normalisations that fused operators share.
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

/// `x * scale + bias`, where either may be null. The result has the scale's type.
Value scale_and_shift(Builder& b, Value x, Value scale, Value bias);

}  // namespace temper::onnx
