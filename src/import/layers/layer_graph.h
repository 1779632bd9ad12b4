// A network as a list of layers in any order, and its conversion to a graph. A format only has to fill in the list.
#pragma once

#include "import/input_shapes.h"
#include "import/layers/layer.h"

namespace temper {

struct LayerOutput {
  /// All of the layer's outputs. As outputs of the network they are named `NAME`, `NAME_1` and so on.
  static constexpr int kAll = -1;
  /// As an input: none of them. The layer only has to be on a branch that is taken.
  static constexpr int kNone = -2;

  int layer = 0;
  int index = 0;
};

struct SourceLayer {
  std::string name;
  std::string type;
  std::vector<LayerOutput> inputs;
  Fields fields;
  int output_count = 0;
  /// The model's name for the first input, where that is not the name of the layer that gives it.
  std::string input_name;
  /// Null for a type that the format does not have: a plugin is then looked for.
  LayerFunction convert;

  /// Set for an input of the network, which `convert` gets as its operand.
  std::optional<DType> input_dtype;
  DeclaredShape input_shape;
  /// It is converted even if no output needs it.
  bool is_kept = false;
  /// A function may return null for an output that is on a branch not taken. The layers after it are then left out, up
  /// to one that has this set.
  bool joins_branches = false;
};

struct LayerGraph {
  std::vector<SourceLayer> layers;
  std::vector<std::pair<std::string, LayerOutput>> outputs;
  /// The outputs were guessed, so one that turns out to be on a branch not taken is dropped.
  bool has_guessed_outputs = false;
  /// Whether a field, or an input as `input_field` names it, may go unread.
  bool (*has_no_effect)(const SourceLayer& layer, std::string_view field) = nullptr;

  void apply_corrections(const ImportOptions& options);
};

/// Finds outputs by the names that TensorFlow and UFF use: `layer`, or `layer:index`.
class LayerNames {
 public:
  /// Throws if two layers have one name.
  explicit LayerNames(const std::vector<SourceLayer>& layers);

  std::optional<LayerOutput> find(std::string_view name) const;
  /// These throw if there is none, blaming the model or the user.
  LayerOutput input_of(const SourceLayer& reader, std::string_view name) const;
  LayerOutput requested(std::string_view name) const;

 private:
  std::map<std::string, int, std::less<>> indices_;
};

/// Converts only what the outputs need, and reports all layers of unknown types, or all unread fields, at once.
Graph convert_layers(const LayerGraph& network, const ImportOptions& options);

/// Sizes that are negative are open.
DeclaredShape declare_shape(const Ints& sizes);

}  // namespace temper
