// TensorFlow's frozen graphs, binary or text. Their images are channels-last, as the IR's are.
#pragma once

#include "import/format.h"

namespace temper::tensorflow {

bool recognize(std::string_view bytes);
Model import(const ModelSource& source, const ImportOptions& options);

}  // namespace temper::tensorflow
