// The file of `BuildOptions::calibration_cache`, over one build.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "import/import.h"
#include "passes/precision/calibration.h"

namespace temper {

class CalibrationCache {
 public:
  /// Reads the file. One that is absent or empty holds nothing; one that is no cache is an error, and is left alone.
  explicit CalibrationCache(std::optional<std::filesystem::path> path);

  /// TensorRT's caches go by the names of tensors, which only an importer sees. The options refer to this object.
  ImportOptions watching(ImportOptions options);
  /// Sets `calibration` to what the file holds, if anything. `graph` is what those options imported.
  void recall(const Graph& graph, Calibration& calibration) const;
  /// Writes what was measured in this build, if anything, unless the file is TensorRT's.
  void keep(const Calibration& calibration) const;

 private:
  std::optional<std::filesystem::path> path_;
  std::optional<Calibration> ours_;
  std::optional<std::map<std::string, double>> tensorrt_peaks_;
  std::map<std::string, std::string> layer_inputs_;
};

}  // namespace temper
