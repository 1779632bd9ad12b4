// Einstein summation, which TensorFlow writes in the same notation.
#pragma once

#include "ir/builder.h"

namespace temper::onnx {

Value einstein_sum(Builder& b, std::string equation, const Values& inputs);

}  // namespace temper::onnx
