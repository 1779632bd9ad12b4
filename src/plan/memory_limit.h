// Making a plan fit a limit on the device's memory, by giving up the tactics that need the most.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "backends/tactic.h"

namespace temper {

struct Task;

/// What a step's kernel needs besides its operands.
struct KernelMemory {
  int64_t packed_bytes = 0;  ///< Its own copies of weights.
  int64_t workspace_bytes = 0;
  std::vector<int> unread_inputs;  ///< The constants that those copies replace.
};
using KernelMemoryOf = std::function<const KernelMemory&(const Node& step)>;

struct Footprint {
  int64_t weight_bytes = 0;
  int64_t activation_bytes = 0;  ///< With the inputs, the outputs and the workspaces.

  int64_t total_bytes() const { return checked_add(weight_bytes, activation_bytes); }
};

struct MemoryLimit {
  int64_t size_bytes = 0;
  /// The sizes at which it must hold. Other symbols have their typical values.
  Bindings largest;
  /// The runtime's, since that lays the memory out.
  std::function<Footprint(const Graph& fused, const Bindings& sizes, const KernelMemoryOf&)> footprint;
};

class MemoryFitter {
 public:
  /// Throws `kOutOfMemory` if no choice of tactics can fit. All arguments outlive the fitter.
  MemoryFitter(const MemoryLimit& limit, const Graph& fused, const TacticContext& context, Location location);

  /// Passes over the tasks' fastest choices until the plan fits, or throws `kOutOfMemory`.
  void fit(std::deque<Task>& tasks, const std::function<int(const Node& step)>& task_of,
           const std::function<void()>& poll) const;

 private:
  struct Option;
  Option measure(Task& task, int rank) const;
  std::optional<Option> next_leaner(Task& task, const Option& current, const std::function<void()>& poll) const;
  void require_fit(const Footprint& footprint) const;

  const MemoryLimit& limit_;
  const Graph& fused_;
  const TacticContext& context_;
  Location location_;
  Bindings sizes_;
};

}  // namespace temper
