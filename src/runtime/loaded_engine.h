// What building and loading give: an engine that is ready to run.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/held_engine.h"
#include "runtime/executable.h"
#include "support/ports.h"
#include "temper/engine.h"

namespace temper {

/// An engine's contents, with an executable for each profile. It is immutable.
struct LoadedEngine {
  LoadedEngine(HeldEngine held_engine, std::vector<std::shared_ptr<const Executable>> by_profile);
  /// For a device that is not here. It has no executables, and can only be described and saved.
  LoadedEngine(HeldEngine held_engine, std::shared_ptr<Device> absent_device);

  Device& device() const { return target ? *target : executables.front()->device(); }
  const Interface& interface() const { return held.interface(); }
  /// A graph with the engine's inputs and outputs. Its constants may not be read: `held.copy()` has those.
  const Graph& outline() const { return held.outline(); }

  HeldEngine held;
  std::vector<std::shared_ptr<const Executable>> executables;
  std::shared_ptr<Device> target;  ///< Only if there are none.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// By position in `outputs`, for those of open rank: the graph's output whose first size is that rank.
  std::map<int, int> rank_outputs;
  std::vector<TensorInfo> states;
  std::vector<Profile> profiles;
};

/// Without the axes of size 1 that pad an output of open rank.
Ints with_rank(const Ints& shape, int64_t rank);
/// An output of the graph as the caller sees it. `rank` is the one that `rank_outputs` names, if any.
Tensor as_result(const TensorInfo& port, const Tensor& output, const Tensor* rank);

/// As the caller sees them.
std::vector<TensorInfo> describe(const Graph& graph, const std::vector<Port>& ports,
                                 const std::vector<Layout>& layouts);

}  // namespace temper
