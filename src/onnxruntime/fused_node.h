// A group of nodes that ONNX Runtime has handed over, and the engines that run it.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "onnxruntime/runner.h"
#include "onnxruntime/settings.h"
#include "onnxruntime/signature.h"

namespace temper::ort {

/// It builds one engine at once, for the shapes that the model declares. ONNX Runtime does not know them all, and runs
/// models whose declarations are wrong. So where a run could contradict them, the node keeps its graph and a copy of
/// its weights, and builds again for a run that does. Thread-safe.
class FusedNode : public OrtNodeComputeInfo {
 public:
  /// ONNX Runtime enforces the ranks and the fixed sizes of `model_inputs`. The settings and the logger are borrowed.
  FusedNode(Graph graph, const std::set<std::string>& model_inputs, const Settings& settings, const OrtLogger& logger);

 private:
  struct Variant {
    Signature signature;
    std::shared_ptr<Runner> runner;
  };

  void run(OrtKernelContext* call);
  std::shared_ptr<Runner> runner_for(std::span<const Tensor> inputs);
  void add_variant(const Signature& signature);
  /// False if Temper cannot build it with so many sizes open.
  bool try_add_variant(const Signature& signature);

  const Settings& settings_;
  const OrtLogger& logger_;
  std::size_t input_count_;
  std::mutex mutex_;
  std::optional<Graph> graph_;
  Signature widest_;  // The declared shapes, as all runs so far have corrected them.
  std::vector<Variant> variants_;
};

}  // namespace temper::ort
