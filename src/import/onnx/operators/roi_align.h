#pragma once

#include "import/onnx/call.h"

namespace temper::onnx {

Value roi_align(Builder& b, const Call& node);

}  // namespace temper::onnx
