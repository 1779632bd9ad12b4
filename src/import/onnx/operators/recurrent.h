#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

/// ONNX Runtime's LSTM with 8-bit weights.
Values dynamic_quantize_lstm(Builder& b, const Call& node);

}  // namespace temper::onnx
