#include "compiler/calibration_cache.h"

#include <algorithm>

#include "compiler/output_files.h"
#include "import/text_encoding.h"
#include "support/boundary.h"
#include "support/log.h"

namespace temper {

CalibrationCache::CalibrationCache(std::optional<std::filesystem::path> path) : path_(std::move(path)) {
  if (!path_) return;
  about_file(*path_, [&] {
    if (!os::exists(*path_)) {
      if (path_->has_parent_path() && !os::is_folder(path_->parent_path()))
        fail(Code::kFile, "the folder of the calibration cache does not exist");
      return;
    }
    std::string content = to_utf8(read_file(*path_));
    if (content.find('\n') == std::string::npos) std::replace(content.begin(), content.end(), '\r', '\n');
    tensorrt_peaks_ = parse_tensorrt_cache(content);
    if (!tensorrt_peaks_ && !content.empty()) ours_ = parse_calibration(content);
  });
}

ImportOptions CalibrationCache::watching(ImportOptions options) {
  if (!tensorrt_peaks_) return options;
  options.note_input = [this](const std::string& layer, const std::string& tensor) {
    // Layers that share a name cannot be told apart.
    if (std::string& known = layer_inputs_.try_emplace(layer, tensor).first->second; known != tensor) known.clear();
  };
  return options;
}

void CalibrationCache::recall(const Graph& graph, Calibration& calibration) const {
  if (ours_) calibration = *ours_;
  if (tensorrt_peaks_)
    calibration = {.origin = Calibration::Origin::kTensorRT,
                   .peaks = peaks_by_layer(graph, *tensorrt_peaks_, layer_inputs_)};
}

void CalibrationCache::keep(const Calibration& calibration) const {
  if (!path_ || tensorrt_peaks_ || calibration.origin != Calibration::Origin::kMeasured) return;
  const std::string content = print_calibration(calibration);
  const std::string_view piece = content;
  replace_output_file(*path_, {&piece, 1});
  log(LogLevel::kInfo, "wrote the calibration cache {}", printable(path_->string()));
}

}  // namespace temper
