// Reductions that other operators are built from.
#pragma once

#include "ir/builder.h"

namespace temper::onnx {

/// The first position along `axis` of the largest or smallest value, or of a NaN. The axis stays, with size 1.
Value first_extreme(Builder& b, Value x, int axis, Combine extreme);

}  // namespace temper::onnx
