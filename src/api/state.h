// What stands behind the handles `Engine` and `Context`.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "api/state_memory.h"
#include "engine/held_engine.h"
#include "runtime/session.h"
#include "temper/engine.h"

namespace temper {

/// An engine's contents, with an executable for each profile. Constant.
struct LoadedEngine {
  LoadedEngine(HeldEngine held_engine, std::vector<std::shared_ptr<const Executable>> by_profile);

  Device& device() const { return executables.front()->device(); }
  const Interface& interface() const { return held.interface(); }
  /// A graph with the engine's inputs and outputs. Its constants may not be read: `held.copy()` has those.
  const Graph& outline() const { return held.outline(); }

  HeldEngine held;
  std::vector<std::shared_ptr<const Executable>> executables;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// By position in `outputs`, for those of open rank: the graph's output whose first size is that rank.
  std::map<int, int> rank_outputs;
  std::vector<TensorInfo> states;
  std::vector<Profile> profiles;
};

class Engine::State {
 public:
  explicit State(LoadedEngine engine) : loaded(std::make_shared<const LoadedEngine>(std::move(engine))) {}

  std::shared_ptr<const LoadedEngine> loaded;
  // The contexts of `Engine::run`. They hold `loaded` and not this state, or neither would ever be freed.
  mutable std::mutex idle_mutex;
  mutable std::list<Context> idle;
};

/// The caller's tensors in the order and the layouts of the graph's ports. Setting the same ones again allocates
/// nothing, and none of them is kept alive. The lists end with the engine's states.
class PortTensors {
 public:
  explicit PortTensors(const LoadedEngine& engine);

  void set(const TensorMap& given_inputs, const TensorMap& given_outputs);
  /// After that. Without `memory` the states are zeros, of a size that suits the other inputs.
  void complete(StateMemory* memory = nullptr);
  /// Moves the outputs that a run allocated into `results`.
  void collect(TensorMap& results);
  bool any_input_is_on_gpu() const;

  std::vector<Tensor> inputs;
  std::vector<std::optional<Tensor>> outputs;
  int profile = 0;

 private:
  const LoadedEngine& engine_;
  // What the caller gave last time.
  std::vector<std::optional<Tensor>> given_inputs_;
  std::vector<std::optional<Tensor>> given_outputs_;
  std::vector<const Ints*> input_shapes_;
};

class Context::State {
 public:
  explicit State(std::shared_ptr<const LoadedEngine> loaded);

  /// Made when it is first needed, since it holds the profile's activations.
  Session& session(int profile);
  /// `ports` has been set.
  void run(PortTensors& ports, RunSettings settings);
  /// Waits for all runs, and throws the fault of one that met any.
  void synchronize();

  std::shared_ptr<const LoadedEngine> engine;
  PortTensors running;
  std::optional<PortTensors> bound;
  TensorMap bound_inputs;
  TensorMap bound_outputs;
  StateMemory states;
  std::atomic<bool> is_cancelled = false;
  std::function<bool()> should_stop;

 private:
  void wait();
  void raise_earlier_faults();
  void stop_if_cancelled() const;

  std::vector<std::unique_ptr<Session>> sessions_;
  Session* last_session_ = nullptr;
};

/// As the caller sees them.
std::vector<TensorInfo> describe(const Graph& graph, const std::vector<Port>& ports,
                                 const std::vector<Layout>& layouts);

/// An output of the graph as the caller sees it. `rank` is the one that `rank_outputs` names, if any.
Tensor as_result(const TensorInfo& port, const Tensor& output, const Tensor* rank);

/// For messages.
std::string names_of(const std::vector<TensorInfo>& ports);

/// The axis order that takes a tensor from the caller's shape to the graph's.
Axes memory_order(Layout layout, int rank);

}  // namespace temper
