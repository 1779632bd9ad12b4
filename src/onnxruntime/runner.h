// Running one engine on ONNX Runtime's tensors.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "onnxruntime/ort_api.h"
#include "temper/engine.h"

namespace temper::ort {

/// Thread-safe: it has a context for each run in progress.
class Runner {
 public:
  /// An output of the fused node.
  struct Output {
    std::string name;  ///< In the engine.
    bool has_fixed_rank = true;
  };

  Runner(const Engine& engine, std::vector<Output> outputs);
  ~Runner();

  /// Waits for the outputs, which it writes where ONNX Runtime wants them. `stream` is a `CUstream`.
  void run(std::span<const Tensor> inputs, OrtKernelContext* call, void* stream);

 private:
  struct Lane;

  std::unique_ptr<Lane> new_lane() const;
  std::unique_ptr<Lane> take_lane();
  Tensor place_output(Lane& lane, std::size_t index, const Tensor::Sizes& shape) const;
  void run_on(Lane& lane, std::span<const Tensor> inputs, OrtKernelContext* call, void* stream) const;
  bool can_use(const Tensor& tensor) const { return tensor.location().is_host() || tensor.location() == location_; }

  Engine engine_;
  Location location_;
  std::vector<Output> outputs_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Lane>> idle_;
};

}  // namespace temper::ort
