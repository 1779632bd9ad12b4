// Caffe: the network comes from a .prototxt, and only the blobs from a .caffemodel, since forks give fields different
// numbers.
#pragma once

#include "import/format.h"

namespace temper::caffe {

bool recognize(std::string_view bytes);
Model import(const ModelSource& source, const ImportOptions& options);

}  // namespace temper::caffe
