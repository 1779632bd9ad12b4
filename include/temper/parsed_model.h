// Taking a model's file into a `Network`, so that layers can be added to it, rewired or left out.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "temper/network.h"
#include "temper/source.h"

namespace temper {

/// A model that has been read. It never changes, copies share it, and a network keeps alive what it takes from it.
///
/// An ONNX model can be added layer by layer. One of any format can be added as a whole.
class TEMPER_API ParsedModel {
 public:
  using Names = std::vector<std::string>;

  struct Layer {
    std::string name;
    std::string op;  ///< As for `Network::add`, or Caffe's type.
    Names inputs;    ///< An operand that is left out is "". After the operands comes what its subgraphs read.
    Names outputs;
    Network::Attributes attributes;  ///< Without subgraphs. Of a Caffe layer's fields, only the names are given.
    std::vector<Tensor> blobs;       ///< Caffe's.
  };

  /// How the whole is to be read. The members are those of `BuildOptions`, and each shape is fixed.
  struct Part {
    Names outputs;
    std::map<std::string, std::string> fields;
    ShapeMap shapes;
  };

  struct Ports {
    std::vector<TensorInfo> inputs;
    Names outputs;
    Names inputs_without_rank;
  };

  class State;
  /// `weights` is as in `BuildOptions`. A Caffe model reads that file again at each build.
  explicit ParsedModel(const Source& source, const std::optional<std::filesystem::path>& weights = std::nullopt);
  // No moves, so that there is no empty model.
  ParsedModel(const ParsedModel&) = default;
  ParsedModel& operator=(const ParsedModel&) = default;

  bool is_onnx() const;
  /// Of ONNX and Caffe, those that the outputs need, each after those that it reads. Otherwise there are none.
  const std::vector<Layer>& layers() const;
  /// The initializers of an ONNX model.
  const TensorMap& weights() const;
  const std::map<std::string, std::string>& metadata() const;
  /// Those that an ONNX model declares. Any other model is imported to find them, which throws its faults.
  Ports ports(const Part& part) const;

  /// Adds one of an ONNX model's `layers`, with the meaning that it has in the model's own opset. `inputs` and
  /// `results` name tensors of the network, and correspond to the layer's own lists.
  void add_layer(Network& network, int index, const std::string& name, const Names& inputs, const Names& results) const;
  /// `inputs` gives a tensor of the network for each input of the model, and `results` a name for each of
  /// `part.outputs`. The shapes are those of the tensors. The network can then be built, but not serialised or
  /// refitted.
  void add_whole(Network& network, const Part& part, const std::map<std::string, std::string>& inputs,
                 const Names& results) const;

 private:
  std::shared_ptr<const State> state_;
};

/// A `.binaryproto`, such as a mean image, as f32.
TEMPER_API Tensor read_caffe_blob(const std::filesystem::path& path);

}  // namespace temper
