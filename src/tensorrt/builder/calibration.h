// INT8 from a calibrator, or from the dynamic ranges of tensors.
#pragma once

#include <filesystem>

#include "temper/engine.h"
#include "tensorrt/network/graph.h"

namespace temper::tensorrt {

/// It fills in a build's options, and must outlive the build.
class Calibration {
 public:
  /// `shapes` are those of the calibrator's batches, for the inputs that have open sizes. With neither a calibrator nor
  /// ranges there is nothing to ask for: a network that is quantised already stays so.
  Calibration(const Graph& graph, IInt8Calibrator* calibrator, ShapeMap shapes, BuildOptions& options);
  Calibration(const Calibration&) = delete;
  Calibration& operator=(const Calibration&) = delete;
  ~Calibration();

  /// After the build: gives the calibrator the cache, if that has changed.
  void finish() const;

 private:
  void read_batches(const std::vector<TensorInfo>& inputs, const AddSample& add) const;

  IInt8Calibrator* calibrator_;
  bool has_implicit_batch_;
  ShapeMap shapes_;
  std::string cache_;
  std::filesystem::path folder_;
};

}  // namespace temper::tensorrt
