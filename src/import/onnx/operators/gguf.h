// The block formats of GGUF's quantised tensors.
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

/// The operator DequantizePacked.
Value dequantize_packed(Builder& b, const Call& node);

}  // namespace temper::onnx
