// A transposed convolution as ordinary ones, with a set of output channels for each phase of the strides.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace temper {

/// `interleave(conv(x, w by phase))`, which has the given shape. Of a transposed convolution's taps, only one in the
/// product of the strides meets the input; here all do. Nothing if it has groups or dilation, or a phase without taps.
std::optional<Value> convolve_by_phase(Builder& b, const ConvTranspose& conv, Value x, Value w, const Shape& shape);

}  // namespace temper
