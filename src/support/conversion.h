// Giving a caller's numbers the element type that a model takes.
#pragma once

#include "temper/tensor.h"

namespace temper {

/// Converts a host tensor if that loses at most the precision of floats. Otherwise it throws, and names the first
/// element that is a fraction or out of range.
Tensor convert_keeping_values(const Tensor& tensor, DType dtype);

}  // namespace temper
