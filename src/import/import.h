// Reading a model of any format. The format is told from the content.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace temper {

struct ImportOptions {
  /// The file with the weights, for formats that keep them apart.
  std::optional<std::filesystem::path> weights;
  /// Tensors to return instead of the model's own outputs.
  std::vector<std::string> outputs;
  /// Shapes to use for these inputs instead of the declared ones. A name that is no input is an error.
  std::map<std::string, Shape> input_shapes;
  /// What to put for these named dimensions: a constant, or a symbol with bounds. An unknown name is an error.
  std::map<std::string, Dim> named_dims;
  /// Values, as text, for fields of layers, by `LAYER.FIELD`. An unknown layer or field is an error. The value
  /// `ignore` waives a field that Temper does not know.
  std::map<std::string, std::string> corrections;
  /// Use seeded random values for the weights that the files lack.
  bool random_weights = false;
  /// The weights of an ONNX model that `onnx::detach_weights` took them from.
  std::map<std::string, Tensor> detached_weights;
  /// Called for each layer that has exactly one non-constant input, with the model's name for that tensor.
  std::function<void(const std::string& layer, const std::string& tensor)> note_input;
};

/// In the result every dimension of an input is a constant or a bare symbol.
Model import_model(const std::filesystem::path& path, const ImportOptions& options);
Model import_model_bytes(std::string_view bytes, const ImportOptions& options);

}  // namespace temper
