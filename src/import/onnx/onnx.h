// The ONNX format.
#pragma once

#include "import/format.h"

namespace temper::onnx {

bool recognize(std::string_view bytes);
Model import(const ModelSource& source, const ImportOptions& options);

}  // namespace temper::onnx
