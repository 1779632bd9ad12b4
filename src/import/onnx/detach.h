// Taking the weights out of an ONNX file, and putting them back once the rest is parsed.
#pragma once

#include "import/detached_model.h"

namespace temper::onnx {

struct ModelDef;

DetachedModel detach(const ModelSource& source, const ImportOptions& options);
void attach_weights(ModelDef& model, const std::map<std::string, Tensor>& weights);

}  // namespace temper::onnx
