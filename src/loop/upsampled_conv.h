// A convolution of an image whose pixels are repeated multiplies each by several taps, which can be added up first.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace temper::loop {

/// A `NodeRewrite`: conv(upsample(x), w) -> conv_transpose(x, sums of w). For 3x3 after doubling, that is 4 taps for
/// each output and not 9. Winograd's method saves more, so it is not for a CPU.
std::optional<Values> fold_upsampling_into_conv(Builder& b, const Node& node, const Values& inputs);

}  // namespace temper::loop
