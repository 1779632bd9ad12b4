// Convolutions as ONNX writes them, channels-first, for the operators that build on them.
#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

/// The spatial sizes of the weights, with which `kernel_shape` must agree.
Shape kernel_of(Builder& b, const Call& node, Value x, Value weights);
/// From the attributes for strides, dilations and explicit pads.
Window explicit_window(const Call& node, int spatial_rank);
/// The same, with `auto_pad` applied.
Window window_for(const Call& node, const Shape& input, const Shape& kernel);

/// The bias may be null.
Value convolve(Builder& b, const Call& node, Value x, Value weights, Value bias);

}  // namespace temper::onnx
