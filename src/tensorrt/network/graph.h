// A network as its user sees it: layers that can change at any time. It has no shape rules. Shapes come from lowering
// layers into a scratch `temper::Network`, and a change only makes that forget what depends on it.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "temper/parsed_model.h"
#include "tensorrt/common.h"

namespace temper::tensorrt {

class Lowering;
class UserPlugin;
struct BuiltIn;

struct TensorState {
  ITensor api;
  Graph* graph = nullptr;
  std::string name;
  LayerState* producer = nullptr;    ///< Null for an input or a parsed weight.
  std::vector<LayerState*> readers;  ///< Once for each time that they read it.
  bool is_input = false;
  bool is_output = false;
  bool gives_floats_for_doubles = false;  ///< As the outputs of an ONNX model do in TensorRT.
  std::optional<DataType> type;           ///< As it was set.
  std::pair<float, float> range{0, -1};

  // Of an input.
  Dims dims = kNoDims;
  std::map<int, std::string> dim_names;
  std::optional<DType> model_type;  ///< What the parsed layers take, whatever `type` becomes.

  std::optional<Tensor> weight;
};

/// One of an ONNX model's.
struct ParsedNode {
  ParsedModel model;
  int index = 0;
  bool is_edited = false;
};

/// A Caffe or UFF model. The names of `part.outputs` and of `ports` go with the layer's outputs and inputs.
struct WholeModel {
  ParsedModel model;
  ParsedModel::Part part;
  std::vector<std::string> ports;
  std::map<std::string, std::shared_ptr<UserPlugin>> plugins;  ///< By layer.
  std::shared_ptr<const void> weights_file;
};

struct LayerState {
  std::unique_ptr<ILayer> api;
  Graph* graph = nullptr;
  LayerType type{};
  std::string name;
  std::string metadata;
  std::string text;                  ///< An equation or a message.
  std::vector<TensorState*> inputs;  ///< Null where one is left out.
  std::vector<TensorState*> outputs;
  std::optional<DataType> precision;
  std::map<int, DataType> output_types;
  Region* region = nullptr;  ///< The loop or conditional on whose boundary it is.

  std::vector<std::shared_ptr<const void>> kept;
  std::optional<ParsedNode> parsed;
  std::optional<WholeModel> whole;
  std::shared_ptr<UserPlugin> plugin;
  std::shared_ptr<const BuiltIn> built_in;
  std::shared_ptr<IPluginV2> built_in_object;

  template <class Layer>
  const Layer& as() const {
    return static_cast<const Layer&>(*api);
  }
  bool has_input(size_t index) const { return index < inputs.size() && inputs[index] != nullptr; }
  bool leaves_region() const { return type == LayerType::kLOOP_OUTPUT || type == LayerType::kCONDITIONAL_OUTPUT; }
};

struct Region {
  std::unique_ptr<IRegion> api;
  Graph* graph = nullptr;
  std::string name;
  std::vector<LayerState*> boundary;

  std::vector<LayerState*> layers_of(LayerType type) const;
};

class Graph {
 public:
  enum class Batch : uint8_t { kUndecided, kImplicit, kExplicit };

  Graph(const IReporting& builder, NetworkDefinitionCreationFlags given);
  ~Graph();

  bool is_strongly_typed() const;
  bool has_implicit_batch() const { return batch_ == Batch::kImplicit; }
  /// It counts only if that is still open.
  void suggest_batch(Batch batch);

  /// Throws if it is null or is another network's.
  TensorState& own(const ITensor* tensor) const;
  TensorState& add_tensor(std::string name);
  TensorState& add_input(const std::string& name, DataType type, const Dims& dims);
  LayerState& add_layer(std::unique_ptr<ILayer> api, LayerType type, std::vector<TensorState*> operands, int outputs);
  TensorState& add_output(LayerState& layer);
  void remove_last_layer();
  Region& add_region(std::unique_ptr<IRegion> api);
  void set_input(LayerState& layer, int index, TensorState& tensor);
  void mark_output(TensorState& tensor);

  /// Forgets the shapes that depend on it.
  void changed(LayerState& layer);
  void changed(TensorState& tensor);

  /// With the batch, even if that is implicit. Throws the fault of any layer that leads to it.
  TensorInfo info(const TensorState& tensor);
  /// As the user counts it; -1 if it is not known.
  int rank_of(const TensorState& tensor) noexcept;
  bool decides_shape(const TensorState& tensor) const;
  Lowering& scratch();

  Reporter reporter() const { return network != nullptr ? Reporter(network) : builder_reporter_; }

  INetworkDefinition* network = nullptr;  ///< Null once it is deleted; a parser may still be there.
  NetworkDefinitionCreationFlags flags;
  /// It counts at the first input, since an ONNX model may yet be parsed instead.
  bool expects_implicit_batch = false;
  std::string name = "Unnamed Network 0";
  std::vector<TensorState*> inputs;
  std::vector<TensorState*> outputs;
  std::deque<LayerState> layers;
  std::deque<TensorState> tensors;
  std::map<const void*, std::string> weight_names;
  std::map<std::string, std::string> metadata;

 private:
  void forget(std::vector<TensorState*> pending);

  Reporter builder_reporter_;
  Batch batch_ = Batch::kUndecided;
  std::deque<Region> regions_;
  std::unique_ptr<Lowering> scratch_;
};

}  // namespace temper::tensorrt
