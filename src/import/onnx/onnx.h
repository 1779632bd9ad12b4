// The ONNX format.
#pragma once

#include "import/format.h"

namespace temper::onnx {

struct ModelDef;

bool recognize(std::string_view bytes);
Model import(const ModelSource& source, const ImportOptions& options);
/// For a model that is in memory already. Its weights are shared with the result, which may have dead nodes.
Model import_parsed(ModelDef file, const ImportOptions& options);

}  // namespace temper::onnx
