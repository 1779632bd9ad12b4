// From tensors by name to what a session takes, and back.
#pragma once

#include <optional>
#include <vector>

#include "runtime/loaded_engine.h"
#include "runtime/state_memory.h"

namespace temper {

/// The caller's tensors in the order and the layouts of the graph's ports. Setting the same ones again allocates
/// nothing, and none of them is kept alive. The lists end with the engine's states.
class PortTensors {
 public:
  explicit PortTensors(const LoadedEngine& engine);

  void set(const TensorMap& given_inputs, const TensorMap& given_outputs);
  /// Call this after the tensors are set. Without `memory` the states are zeros, of a size that suits the other inputs.
  void complete(StateMemory* memory = nullptr);
  /// Moves the outputs that a run allocated into `results`.
  void collect(TensorMap& results);
  /// Or forgets them, so that the next run allocates again.
  void drop_allocated();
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

/// The graph would report a wrong channels-last shape in its own axis order, which the caller has never seen.
void require_logical_shape(const TensorInfo& port, const Ints& shape, std::string_view role);

}  // namespace temper
