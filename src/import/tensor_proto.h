// Reading a file that holds one ONNX `TensorProto`, as test data sets do.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "temper/tensor.h"

namespace temper {

struct NamedTensor {
  std::string name;  ///< May be empty.
  Tensor tensor;
};

NamedTensor read_tensor_proto(const std::filesystem::path& path);
NamedTensor parse_tensor_proto(std::string_view bytes);

}  // namespace temper
