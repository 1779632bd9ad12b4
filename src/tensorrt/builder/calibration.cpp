#include "tensorrt/builder/calibration.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <fstream>

#include "tensorrt/addresses.h"

namespace temper::tensorrt {
namespace {

constexpr const char* kCacheFile = "calibration-cache";

/// In the form of TensorRT's cache, or empty if no tensor has one.
std::string ranges_as_cache(const Graph& graph) {
  std::string lines;
  for (const TensorState& tensor : graph.tensors) {
    const float scale = std::max(std::abs(tensor.range.first), std::abs(tensor.range.second)) / 127;
    if (tensor.api.dynamicRangeIsSet() && scale > 0)
      lines += text("{}: {:08x}\n", tensor.name, std::bit_cast<uint32_t>(scale));
  }
  return lines.empty() ? "" : text("TRT-{}-MinMaxCalibration\n{}", NV_TENSORRT_VERSION, lines);
}

bool is_quantized(const Graph& graph) {
  return std::ranges::count(graph.layers, LayerType::kDEQUANTIZE, &LayerState::type) > 0;
}

}  // namespace

Calibration::Calibration(const Graph& graph, IInt8Calibrator* calibrator, ShapeMap shapes, BuildOptions& options)
    : calibrator_(calibrator), has_implicit_batch_(graph.has_implicit_batch()), shapes_(std::move(shapes)) {
  if (is_quantized(graph)) return;
  if (calibrator == nullptr) {
    cache_ = ranges_as_cache(graph);
    if (cache_.empty()) return;
  } else {
    size_t length = 0;
    if (const void* const cache = calibrator->readCalibrationCache(length))
      cache_.assign(static_cast<const char*>(cache), length);
    options.calibration_method =
        entry_for(calibrator->getAlgorithm(), {CalibrationMethod::kPercentile, CalibrationMethod::kEntropy,
                                               CalibrationMethod::kEntropy, CalibrationMethod::kMinMax});
    if (cache_.empty() || calibrator->checksCache())
      options.calibration_stream = [this](const auto& inputs, const AddSample& add) { read_batches(inputs, add); };
  }
  std::string folder = std::filesystem::temp_directory_path() / "temper-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) fail(Code::kFile, "cannot make the folder {} for a calibration cache", folder);
  folder_ = folder;
  if (!(std::ofstream(folder_ / kCacheFile, std::ios::binary) << cache_ << std::flush))
    fail(Code::kFile, "cannot write a calibration cache in {}", folder);
  options.calibration_cache = folder_ / kCacheFile;
  options.quantize = Quantization::kInt8;
}

Calibration::~Calibration() {
  std::error_code ignored;
  if (!folder_.empty()) remove_all(folder_, ignored);
}

void Calibration::finish() const {
  if (calibrator_ == nullptr || folder_.empty()) return;
  std::ifstream file(folder_ / kCacheFile, std::ios::binary);
  const std::string measured(std::istreambuf_iterator<char>(file), {});
  if (measured != cache_) calibrator_->writeCalibrationCache(measured.data(), measured.size());
}

void Calibration::read_batches(const std::vector<TensorInfo>& inputs, const AddSample& add) const {
  std::vector<const char*> names;
  for (const TensorInfo& input : inputs) names.push_back(input.name.c_str());
  // A calibrator's implicit batch may exceed the engine's, so its items go one by one.
  const int items = has_implicit_batch_ ? calibrator_->getBatchSize() : 1;
  for (bool is_first = true;; is_first = false) {
    std::vector<void*> addresses(inputs.size());
    try {
      if (!calibrator_->getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size()))) return;
    } catch (const std::exception& error) {
      // TensorRT never asks a calibrator that has a cache for batches, so such a one may be unable to give any.
      if (cache_.empty() || !is_first) fail(Code::kInvalidArgument, "the calibrator failed: {}", error.what());
      return warn(text("the calibrator gives no batch, so its cache is used: {}", error.what()));
    }
    for (int item = 0; item < items; ++item) {
      TensorMap sample;
      for (size_t index = 0; index < inputs.size(); ++index) {
        const TensorInfo& input = inputs[index];
        Sizes shape = shapes_.contains(input.name) ? shapes_.at(input.name) : input.shape;
        if (has_implicit_batch_) shape.at(0) = 1;
        if (!is_fixed(shape))
          fail(Code::kInvalidArgument, "input {} has the shape {}, so calibration needs a profile for it",
               quote(input.name), shape_text(shape));
        if (addresses[index] == nullptr && volume(shape) > 0)
          fail(Code::kInvalidArgument, "the calibrator gave no address for input {}", quote(input.name));
        const int64_t offset_bytes = item * volume(shape) * dtype_size_bytes(input.dtype);
        const Tensor copy = copy_to_host(input.dtype, shape, static_cast<const char*>(addresses[index]) + offset_bytes);
        sample[input.name] = Tensor::view(input.dtype, shape, copy.data(), {}, strides_of(input, shape), copy.owner());
      }
      add(sample);
    }
  }
}

}  // namespace temper::tensorrt
