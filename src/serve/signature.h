// A model's inputs and outputs as the inference protocol sees them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "temper/engine.h"

namespace temper::serve {

struct WirePort {
  std::string name;
  DType dtype = DType::kF32;
  std::string_view datatype;  ///< The protocol's name for the type.
  Tensor::Sizes shape;        ///< -1 where the size is not fixed.
  /// The datatype is BYTES. The engine's tensor then has one more axis, for each string's bytes, padded with zeros.
  bool has_strings = false;
  std::int64_t least_string_bytes = 1;
};

struct Signature {
  /// Throws `kUnsupported` if the protocol has no name for the type of an input or output.
  Signature(std::string model_name, const Engine& engine);

  std::string model;
  std::vector<WirePort> inputs;
  std::vector<WirePort> outputs;
};

inline constexpr std::string_view kBytesType = "BYTES";

}  // namespace temper::serve
