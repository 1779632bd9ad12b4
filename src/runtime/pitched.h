// Tensors with gaps between their rows, such as the frames of a video decoder, or crops of them.
#pragma once

#include "backends/device.h"

namespace temper {

/// Whether the tensor is row-major but for gaps. A dense one is.
bool is_pitched(const Tensor& tensor);

/// Copies a pitched tensor to dense memory of the same device.
void pack_pitched(Stream& stream, void* to, const Tensor& from);

}  // namespace temper
