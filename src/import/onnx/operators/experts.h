// Mixtures of experts. Each token gathers the weights of the experts that it chose, and fusion puts that gather inside
// the sum, so that no other expert is read and no weights are copied.
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

Value mixture_of_experts(Builder& b, const Call& node);
Value quantized_mixture_of_experts(Builder& b, const Call& node);

}  // namespace temper::onnx
