#include "import/caffe/caffe.h"

#include "import/caffe/layers.h"
#include "import/caffe/prototxt.h"
#include "import/layers/layer_graph.h"
#include "support/log.h"

namespace temper::caffe {
namespace {

const LayerType* find_type(std::string_view name) {
  static const LayerTypes kTypes = [] {
    LayerTypes all;
    for (const LayerTypes& group : {window_layers(), arithmetic_layers(), shape_layers(), detection_layers()}) {
      for (const auto& [type_name, type] : group) all.emplace(plain_type(type_name), type);
    }
    return all;
  }();
  const auto found = kTypes.find(plain_type(name));
  return found != kTypes.end() ? &found->second : nullptr;
}

/// Hands each layer its blobs. It must be asked in the order of the file.
class BlobSource {
 public:
  explicit BlobSource(const ImportOptions& options) : may_be_random_(options.random_weights) {
    if (options.weights) at_place([&] { return options.weights->string(); }, [&] { file_.emplace(*options.weights); });
  }

  Blobs blobs_of(const LayerDef& layer) {
    std::vector<Message> stored = file_ ? file_->blobs_of(layer.name, occurrences_[layer.name]++) : layer.blobs;
    if (stored.empty()) stored = layer.blobs;
    Blobs blobs{layer.name, {}, file_.has_value(), may_be_random_};
    for (size_t i = 0; i < std::max(stored.size(), layer.blob_names.size()); ++i) {
      Blobs::Slot& slot = blobs.slots.emplace_back();
      if (i < stored.size()) slot.stored = stored[i];
      if (i >= layer.blob_names.size() || layer.blob_names[i].empty()) continue;
      slot.shared_name = layer.blob_names[i];
      std::optional<Message>& shared = shared_[slot.shared_name];
      if (!shared) shared = slot.stored;
      if (!slot.stored) slot.stored = shared;
    }
    return blobs;
  }

 private:
  bool may_be_random_;
  std::optional<WeightsFile> file_;
  std::map<std::string, int> occurrences_;
  std::map<std::string, std::optional<Message>> shared_;
};

void choose_function(SourceLayer& layer, const LayerDef& def, BlobSource& source) {
  if (layer.type == "Python") layer.type = layer.fields.word("layer", layer.type);
  const LayerType* type = find_type(layer.fields.word("plugin", layer.type));
  if (type == nullptr) return;
  layer.convert = [type, blobs = type->weights == kLearnt ? source.blobs_of(def) : Blobs()](const Layer& call) {
    Values outputs = type->convert({call, blobs});
    // It may be a fork's, and change what the layer means.
    for (const std::string& field : call.fields.unread()) {
      log(LogLevel::kWarning, "layer {}: field {} is ignored", quote(call.name), quote(field));
    }
    return outputs;
  };
}

/// A blob's name means its latest writer, since a layer may work in place.
class Wiring {
 public:
  explicit Wiring(LayerGraph& network) : network_(network) {}

  void add(SourceLayer layer, const Words& bottoms, const Words& tops) {
    for (const std::string& bottom : bottoms) {
      const auto found = writers_.find(bottom);
      if (found == writers_.end()) {
        fail(Code::kInvalidModel, "layer {} reads blob {}, which no earlier layer writes", quote(layer.name),
             quote(bottom));
      }
      layer.inputs.push_back(found->second);
      unread_.erase(bottom);
    }
    if (!bottoms.empty()) layer.input_name = bottoms.front();
    layer.output_count = count_of(tops);
    for (int i = 0; i < count_of(tops); ++i) {
      writers_[tops[i]] = {count_of(network_.layers), i};
      if (!layer.input_dtype) unread_.insert(tops[i]);
    }
    network_.layers.push_back(std::move(layer));
  }

  /// By default they are the blobs that nobody reads, in the order of their names, as Caffe has them.
  void set_outputs(const Words& requested) {
    for (const std::string& name : requested.empty() ? Words(unread_.begin(), unread_.end()) : requested) {
      const auto found = writers_.find(name);
      if (found == writers_.end())
        fail(Code::kInvalidArgument, "the model has no blob {} to make an output of", quote(name));
      network_.outputs.emplace_back(name, found->second);
    }
  }

 private:
  LayerGraph& network_;
  std::map<std::string, LayerOutput> writers_;
  std::set<std::string> unread_;
};

}  // namespace

bool recognize(std::string_view bytes) {
  return starts_with_text_field(bytes, {"name", "layer", "layers", "input", "input_dim", "input_shape", "state",
                                        "force_backward", "debug_info", "net", "train_net", "test_iter", "base_lr"}) ||
         is_weights_file(bytes);
}

Model import(const ModelSource& source, const ImportOptions& options) {
  if (is_weights_file(source.bytes)) {
    throw Error(Code::kInvalidArgument, "this is a .caffemodel, which Temper only takes weights from")
        .add_note("give the .prototxt as the model, and this file with --weights");
  }
  const NetDef net = read_prototxt(source.bytes, options);
  LayerGraph network;
  Wiring wiring(network);
  for (const DeclaredInput& input : net.inputs) {
    wiring.add({.name = input.name,
                .type = "Input",
                .convert = preprocess_input,
                .input_dtype = DType::kF32,
                .input_shape = input.shape,
                .is_kept = options.outputs.empty()},
               {}, {input.name});
  }
  for (const LayerDef& def : net.layers) {
    wiring.add({.name = def.name, .type = def.type, .fields = def.fields}, def.bottoms, def.tops);
  }
  wiring.set_outputs(options.outputs);
  network.apply_corrections(options);

  BlobSource blobs(options);
  for (size_t i = 0; i < net.layers.size(); ++i)
    choose_function(network.layers[net.inputs.size() + i], net.layers[i], blobs);
  Model model{convert_layers(network, options), {}};
  if (!net.name.empty()) model.metadata["name"] = net.name;
  return model;
}

}  // namespace temper::caffe
