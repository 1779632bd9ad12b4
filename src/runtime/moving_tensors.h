// Callers whose tensors on a GPU have new addresses in every run, as slices of a data set or outputs that are kept do.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/recent_addresses.h"
#include "temper/tensor.h"

namespace temper {

/// A CUDA graph is captured for one set of addresses, so such a caller's kernels would be launched one by one. Its
/// tensors are staged instead, if the copies cost less than that.
class MovingTensors {
 public:
  /// `can_stage` has an entry for each input, and then for each output.
  MovingTensors(const std::vector<bool>& can_stage, int64_t step_count) : step_count_(step_count) {
    for (const bool each : can_stage) ports_.push_back({.can_stage = each});
  }

  /// Notes a run's tensors, of which the last `state_count` in each list are the context's own. `was_evicting` is
  /// whether the run before pushed a set of addresses out of the graph cache.
  void note(std::span<const Tensor> inputs, std::span<const std::optional<Tensor>> outputs, int state_count,
            bool was_evicting) {
    ++run_;
    std::uint64_t key = 1;
    int64_t cost_steps = 0;
    const auto add = [&](Port& port, const Tensor& tensor) {
      if (!port.can_stage || tensor.location().is_host()) return;
      if (port.address != nullptr && port.address != tensor.data()) port.moves_until = run_ + kMemoryRuns;
      port.address = tensor.data();
      key = hash_address(port.address, key);
      if (run_ < port.moves_until) cost_steps += kStepsPerCopy + tensor.size_bytes() / kBytesPerStep;
    };
    for (int64_t i = 0; i < std::ssize(inputs) - state_count; ++i) add(ports_[i], inputs[i]);
    for (int64_t i = 0; i < std::ssize(outputs) - state_count; ++i)
      if (outputs[i]) add(ports_[inputs.size() + i], *outputs[i]);

    if (!recent_.recur(key) && (was_evicting || run_ < stages_until_)) stages_until_ = run_ + kMemoryRuns;
    is_staging_ = run_ < stages_until_ && cost_steps <= step_count_;
  }

  /// For the run that was noted last.
  bool is_staged(int port) const { return is_staging_ && run_ < ports_[port].moves_until; }

 private:
  static constexpr int64_t kMemoryRuns = 32;
  // What a copy costs, in the time that a graph saves for one step.
  static constexpr int64_t kStepsPerCopy = 2;
  static constexpr int64_t kBytesPerStep = 512 << 10;

  struct Port {
    bool can_stage = false;
    const void* address = nullptr;
    int64_t moves_until = 0;
  };

  std::vector<Port> ports_;
  RecentAddresses recent_;
  int64_t step_count_;
  int64_t run_ = 0;
  int64_t stages_until_ = 0;
  bool is_staging_ = false;
};

}  // namespace temper
