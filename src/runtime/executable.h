// A plan made ready on a device: kernels compiled and weights in place. It is immutable, and shared between threads.
#pragma once

#include <memory>

#include "backends/device.h"
#include "passes/states.h"
#include "plan/plan.h"

namespace temper {

struct Routine;
class WeightBlock;

/// What to do when a step's tactic cannot be had here, as when its library is missing or of another version.
enum class MissingTactic : bool { kUseAnother, kFail };

/// What a plan needs to know of the engine that it is part of.
struct Surroundings {
  WeightBlock* weights = nullptr;  ///< Where its constants lie.
  SharedWeights* shared_weights = nullptr;
  /// Symbols that have another value in each run. Steps that mention one are kept apart, so that the rest stay bound.
  SymbolNames per_step_symbols;
  UndoLogs undo_logs;
};

class Executable {
 public:
  Executable(std::shared_ptr<const Plan> plan, std::shared_ptr<Device> device,
             MissingTactic if_missing = MissingTactic::kUseAnother, const Surroundings& engine = {});
  ~Executable();

  const Plan& plan() const { return *plan_; }
  Device& device() const { return *device_; }
  const std::shared_ptr<Device>& shared_device() const { return device_; }
  const Routine& main() const { return *main_; }
  /// What it has allocated on the device for weights, packed or not. One that plans share counts for the first.
  int64_t allocated_bytes() const { return allocated_bytes_; }
  /// Releases the host's copy of each large constant that a GPU holds as it is. No other plan may be loaded after that.
  void release_uploaded_weights(WeightBlock& block) const;

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<const Plan> plan_;
  std::vector<Memory> weights_;
  std::unique_ptr<Routine> main_;
  int64_t allocated_bytes_ = 0;
};

}  // namespace temper
