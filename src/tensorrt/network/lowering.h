// Turning layers into a `temper::Network`, on demand: a tensor is lowered, with all that leads to it, when it is asked
// for. The same code serves the scratch network that gives shapes, and the one that is built.
#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "tensorrt/network/graph.h"
#include "tensorrt/plugins/bridge.h"

namespace temper::tensorrt {

/// A tensor of the lowered network. One without a name is an operand that is left out.
struct Operand : TensorInfo {
  int rank() const { return static_cast<int>(shape.size()); }
};

/// An input whose values are sizes. It crosses as an empty tensor of shape [0, value - offset, ...], so that the engine
/// knows them as dimensions, and a change of them is a change of shape.
using ShapeInputs = std::map<std::string, Sizes>;

/// What a build needs to know of the lowered network.
struct Lowered {
  std::map<const LayerState*, std::vector<std::string>> operators;
  PluginTable plugins;
  std::map<std::string, std::string> metadata;
};

class Lowering {
 public:
  /// For shapes only. Tensors inside loops can be asked for too.
  explicit Lowering(Graph& graph);
  /// The whole network, for a build. `shape_inputs` has the offsets.
  Lowering(Graph& graph, const ShapeInputs& shape_inputs, int max_batch);
  /// The inside of a loop or of a branch.
  Lowering(Lowering& outer, const Region& region);

  Graph& graph() const { return shared_->graph; }
  Network& network() { return network_; }
  bool is_scratch() const { return shared_->is_scratch; }
  bool is_inside_region() const { return outer_ != nullptr; }
  int max_batch() const { return shared_->max_batch; }
  Lowered& result() { return shared_->result; }

  Operand operand(const TensorState& tensor) { return describe(name_of(tensor)); }
  Operand describe(const std::string& name) const { return {network_.info(name)}; }
  const std::string& name_of(const TensorState& tensor);
  /// Null if it has not been lowered.
  const std::string* find(const TensorState& tensor) const;
  void define(const TensorState& tensor, const Operand& value);
  /// Says whether it was there.
  bool forget(const TensorState& tensor) { return names_.erase(&tensor) > 0; }

  /// `stem`, or that with `#` and a number.
  std::string fresh_name(const std::string& stem);
  std::string name_operator(const std::string& stem, const LayerState* layer);
  /// `address` is the caller's, under which the weights may have a name.
  Operand add_weights(const Tensor& values, const void* address, const std::string& default_name);
  /// A new input of the network or subgraph, like `like`.
  Operand add_parameter(const std::string& stem, const Operand& like);

 private:
  struct Shared {
    Graph& graph;
    bool is_scratch;
    int max_batch = 1;
    ShapeInputs shape_inputs;
    std::unordered_map<std::string, int> uses;  // Of each name.
    std::map<const void*, Operand> named_weights;
    Lowered result;
  };

  /// The lowering of the innermost loop or branch that has the tensor.
  Lowering& owner_of(const TensorState& tensor);
  std::vector<const TensorState*> needs_of(const TensorState& tensor) const;
  void lower(const TensorState& tensor);
  void lower_input(const TensorState& input);
  void lower_layer(const LayerState& layer);
  void lower_parsed(const LayerState& layer);
  void lower_whole(const LayerState& layer);
  void lower_output(const TensorState& output, bool carries_assertions);

  std::shared_ptr<Shared> shared_;
  Lowering* outer_ = nullptr;
  std::unordered_set<const LayerState*> inside_;
  std::unordered_set<const Region*> open_regions_;
  Network network_;
  std::unordered_map<const TensorState*, std::string> names_;
};

/// The name that the user gave, without what `fresh_name` added.
std::string stem_of(const std::string& name);

/// Adds the fields that put users' plugins in the place of the model's layers.
void bind_plugins(Lowering& lowering, const WholeModel& whole, ParsedModel::Part& part);

// In `control.cpp`.
std::unordered_set<const LayerState*> layers_inside(const Region& region);
/// Defines all the results of a loop or a conditional.
void lower_region(Lowering& lowering, const Region& region);
/// What a tensor that leads into a region is like, seen from outside.
Operand stand_in_for(Lowering& lowering, const LayerState& entry);

}  // namespace temper::tensorrt
