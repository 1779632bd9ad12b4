// The rules of padding and pooling that frameworks share, in terms of the IR's one plain rule. Images are
// channels-last.
#pragma once

#include "ir/builder.h"

namespace temper {

/// The sizes between the first axis and the last.
Shape spatial_sizes(Value channels_last);

/// How far a dilated kernel reaches.
Dim kernel_extent(const Window& window, int axis, const Dim& kernel_size);

/// Where the odd element of an uneven padding goes.
enum class OddPad : bool { kAfter, kBefore };

/// Sets the pads of one axis to `total` between them.
void split_padding(Window& window, int axis, const Dim& total, OddPad odd);

/// Padded so that each output size is the input's over the stride, rounded up.
Window with_same_padding(Window window, const Shape& input, const Shape& kernel, OddPad odd);

/// Padded further at the end, so that output sizes round up. No window starts after the input.
Window with_ceiling(Window window, const Shape& input, const Shape& kernel);

/// For a transposed convolution: cut or filled at the end, so that the result has the sizes `output`.
Window cropped_to(Window window, const Shape& input, const Shape& kernel, const Shape& output);

/// Divides each sum by the number of its taps that fall in the input or in the padding of `counted`.
Value average_pool(Value x, const Ints& kernel, const Window& window, const Window& counted);

}  // namespace temper
