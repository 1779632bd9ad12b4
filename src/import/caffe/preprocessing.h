// What Caffe's data layers do to an image in the test phase, and what a user may ask of any input.
#pragma once

#include "import/format.h"
#include "import/layers/layer.h"

namespace temper::caffe {

/// Cuts out the middle `crop_size`, subtracts `mean_file` or `mean_value`, and multiplies by `scale`.
LayerFunction preprocessing(const ModelSource& source, const ImportOptions& options);

}  // namespace temper::caffe
