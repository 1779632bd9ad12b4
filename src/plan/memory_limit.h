// Making a plan fit a limit on the device's memory, by giving up the tactics that need the most.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "backends/tactic.h"

namespace temper {

struct TuningTask;

/// What a step's kernel needs besides its operands.
struct KernelMemory {
  int64_t packed_bytes = 0;  ///< Its own copies of weights.
  int64_t workspace_bytes = 0;
  std::vector<int> replaced_inputs;  ///< The constants that the device need not hold beside those copies.
  const Tactic* tactic = nullptr;
};
using KernelMemoryOf = std::function<const KernelMemory&(const Node& step)>;

/// Nothing if the step has no work at these sizes, or they describe no run that can happen.
int64_t workspace_of(const Kernel& kernel, const Problem& problem, const Bindings& sizes);

struct Footprint {
  /// What a block of weights is made from, its size, and the tactic that packed it. Plans share the same ones.
  using WeightKey = std::tuple<const void*, int64_t, const Tactic*>;
  std::map<WeightKey, int64_t> weights;
  int64_t session_bytes = 0;  ///< Activations, workspaces, inputs and outputs.
  int64_t state_bytes = 0;

  int64_t weight_bytes() const;
  int64_t activation_bytes() const { return checked_add(session_bytes, state_bytes); }
  int64_t total_bytes() const { return checked_add(weight_bytes(), activation_bytes()); }
  /// Adds the plan of another profile. A context has a session for each, and one set of states.
  void add(const Footprint& other);
};

struct MemoryLimit {
  int64_t size_bytes = 0;
  /// The sizes at which it must hold. Other symbols have their typical values.
  Bindings largest;
  /// Computes the engine's footprint with this plan. The runtime supplies it, since the runtime lays out the memory.
  std::function<Footprint(const Graph& fused, const Bindings& sizes, const KernelMemoryOf&)> footprint;
};

class MemoryFitter {
 public:
  /// Throws `kOutOfMemory` if no choice of tactics can fit. All arguments outlive the fitter.
  MemoryFitter(const MemoryLimit& limit, const Graph& fused, const TacticContext& context, Location location);

  /// Gives up the tasks' fastest choices for leaner ones until the plan fits, or throws `kOutOfMemory`.
  Footprint fit(std::deque<TuningTask>& tasks, const std::function<int(const Node& step)>& task_of,
                const std::function<void()>& poll) const;

 private:
  struct Option;
  Option measure(TuningTask& task, int rank) const;
  std::optional<Option> next_leaner(TuningTask& task, const Option& current, const std::function<void()>& poll) const;
  void require_fit(const Footprint& footprint) const;

  const MemoryLimit& limit_;
  const Graph& fused_;
  const TacticContext& context_;
  Location location_;
  Bindings sizes_;
};

}  // namespace temper
