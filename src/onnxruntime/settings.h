// A session's provider options: Temper's build options by their names, and a few of the provider's own.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnxruntime/graph.h"
#include "temper/options.h"

namespace temper::ort {

struct Settings {
  BuildOptions build;
  std::map<std::string, std::string> build_text;  ///< What `build` was made from.
  bool use_engine_cache = true;
  std::optional<std::filesystem::path> engine_cache;
  void* user_compute_stream = nullptr;

  /// Throws if an option names an input, a dimension or a layer that the model lacks.
  void require_names_in(const Graph& model) const;
  /// The options for a part of the model whose inputs have these shapes, without those that are about other parts.
  BuildOptions for_part(const Graph& part, const std::vector<Shape>& shapes) const;
};

/// `device` is where ONNX Runtime will keep the provider's tensors, and so where the engines run by default.
Settings read_settings(const OrtSessionOptions* session, const std::string& device);

}  // namespace temper::ort
