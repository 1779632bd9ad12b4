#include "import/caffe/caffe.h"

#include "import/caffe/layers.h"
#include "import/caffe/preprocessing.h"
#include "import/caffe/prototxt.h"
#include "import/layers/layer_graph.h"
#include "import/layers/unread.h"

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

/// Types are as `plain_type` spells them. `prototxt.cpp` has what no layer needs.
constexpr NoEffect kUnreadInCaffe[] = {
    {"*", "phase"},  // It is read by the layers that differ in training.

    // These are read wherever the layer's mode gives them a meaning.
    {"batchnorm", "blob0 blob1 blob2"},
    {"concat slice", "axis"},
    {"detectionoutput", "input3"},
    {"pooling", "ceil_mode kernel_h kernel_size kernel_w torch_pooling"},
};

bool has_no_effect(const SourceLayer& layer, std::string_view field) {
  return is_listed(kUnreadInCaffe, plain_type(layer.type), field);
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
  if (type == find_type("Proposal") || type == find_type("ProposalLayer")) add_unknown_proposal_keys(layer.fields);
  const Blobs blobs = type->weights == kLearnt ? source.blobs_of(def) : Blobs();
  for (int index = 0; index < count_of(blobs.slots); ++index) {
    if (blobs.is_stored(index)) layer.fields.set(CaffeLayer::blob_field(index), Words());
  }
  layer.convert = [type, blobs](const Layer& call) { return type->convert({call, blobs}); };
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
  network.has_no_effect = has_no_effect;
  for (const auto& [input, fields] : net.inputs) {
    wiring.add({.name = input.name,
                .type = "Input",
                .fields = fields,
                .convert = preprocessing(source, options),
                .input_dtype = DType::kF32,
                .input_shape = input.shape,
                .is_kept = options.outputs.empty()},
               {}, {input.name});
  }
  for (const LayerDef& def : net.layers) {
    wiring.add({.name = def.name, .type = def.type, .fields = def.fields}, def.bottoms, def.tops);
  }
  if (!net.fields.unread().empty()) {
    const auto nothing = [](const Layer&) { return Values(); };
    wiring.add({.name = "net", .type = "Net", .fields = net.fields, .convert = nothing, .is_kept = true}, {}, {});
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
