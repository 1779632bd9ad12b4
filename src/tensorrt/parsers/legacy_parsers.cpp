// Caffe and UFF. Such a model is one layer of the network, whose outputs are the tensors that have been asked for.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>

#include "NvCaffeParser.h"
#include "NvUffParser.h"
#include "support/tensors.h"
#include "temper/source.h"
#include "tensorrt/network/lowering.h"
#include "tensorrt/plugins/built_in.h"

namespace temper::tensorrt {
namespace {

Source source_in_memory(const void* bytes, size_t size) {
  if (bytes == nullptr) fail(Code::kInvalidArgument, "the model is null");
  return Source(std::span(static_cast<const std::byte*>(bytes), size));
}

TensorState& add_model_output(LayerState& layer, const std::string& name) {
  layer.whole->part.outputs.push_back(name);
  TensorState& tensor = layer.graph->add_output(layer);
  tensor.name = name;
  return tensor;
}

/// `inputs` have the model's own batch, which becomes the implicit one.
LayerState& add_model(Graph& graph, WholeModel whole, const std::vector<TensorInfo>& inputs) {
  graph.suggest_batch(Graph::Batch::kImplicit);
  std::vector<TensorState*> operands;
  for (const TensorInfo& input : inputs) {
    const Sizes shape = graph.has_implicit_batch() ? without_batch(input.shape) : input.shape;
    operands.push_back(&graph.add_input(input.name, data_type_of(input.dtype), dims_of(shape)));
    whole.ports.push_back(input.name);
  }
  LayerState& layer = graph.add_layer(std::make_unique<IPluginLayer>(), LayerType::kPLUGIN, operands, 0);
  whole.part.outputs.clear();
  whole.part.shapes.clear();
  layer.whole = std::move(whole);
  return layer;
}

/// Imports the model, which shows its faults.
ParsedModel::Ports ports_of(Graph& graph, const WholeModel& whole) {
  publish_creators();
  ParsedModel::Part part = whole.part;
  bind_plugins(graph.scratch(), whole, part);
  const PluginScope scope(graph.scratch().result().plugins);
  return whole.model.ports(part);
}

/// As `--set` takes it.
std::string field_text(const Network::Attribute& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return text("{}", *integer);
  if (const auto* real = std::get_if<double>(&value)) return text("{}", *real);
  if (const auto* integers = std::get_if<Sizes>(&value)) return bracketed(*integers);
  if (const auto* reals = std::get_if<std::vector<double>>(&value)) return bracketed(*reals);
  return std::get<std::string>(value);
}

/// The plugin takes the layer's place, so the layer's own fields no longer count.
void replace_layer(WholeModel& whole, const ParsedModel::Layer& layer, const BuiltIn* built_in) {
  const auto set = [&](const std::string& field, const std::string& value) {
    whole.part.fields[layer.name + "." + field] = value;
  };
  for (const auto& entry : layer.attributes) set(entry.first, "ignore");
  if (built_in == nullptr) return;
  const bool is_permute = built_in->type == "Transpose";
  set("plugin", is_permute ? "Permute" : built_in->type);
  for (const auto& [name, value] : built_in->fields) set(is_permute ? "order" : name, field_text(value));
}

void ask_factories(const nvcaffeparser1::ICaffeParser& parser, WholeModel& whole) {
  for (const ParsedModel::Layer& layer : whole.model.layers()) {
    std::vector<Weights> blobs;
    for (const Tensor& blob : layer.blobs) blobs.push_back({DataType::kFLOAT, blob.data(), blob.element_count()});
    const char* const name = layer.name.c_str();
    const auto count = static_cast<int32_t>(blobs.size());
    const auto take = [&](auto* plugin, const auto& wrap) {
      if (plugin == nullptr) fail(Code::kMissingPlugin, "the factory gave no plugin for layer {}", quote(layer.name));
      replace_layer(whole, layer, plugin->temperBuiltIn());
      if (plugin->temperBuiltIn() == nullptr) whole.plugins[layer.name] = wrap(*plugin);
    };
    nvcaffeparser1::IPluginFactoryExt* const ext = parser.getPluginFactoryExt();
    nvcaffeparser1::IPluginFactory* const first = ext != nullptr ? ext : parser.getPluginFactory();
    if (first != nullptr && (first->isPlugin(name) || (ext != nullptr && ext->isPluginExt(name)))) {
      take(first->createPlugin(name, blobs.data(), count),
           [](IPlugin& plugin) { return std::make_shared<UserPlugin>(plugin); });
    } else if (auto* const second = parser.getPluginFactoryV2(); second != nullptr && second->isPluginV2(name)) {
      take(second->createPlugin(name, blobs.data(), count, parser.getPluginNamespace()),
           [](IPluginV2& plugin) { return std::make_shared<UserPlugin>(plugin.clone()); });
    }
  }
}

/// Weights are read from a file, so those in memory are given one that has no name.
std::pair<std::filesystem::path, std::shared_ptr<const void>> file_in_memory(const void* bytes, size_t size) {
  const int descriptor = memfd_create("caffemodel", MFD_CLOEXEC);
  if (descriptor < 0) fail(Code::kFile, "cannot make a file in memory for the weights");
  const std::shared_ptr<const void> closer(nullptr, [descriptor](const void*) { close(descriptor); });
  const std::filesystem::path path = text("/proc/self/fd/{}", descriptor);
  if (!std::ofstream(path, std::ios::binary)
           .write(static_cast<const char*>(bytes), static_cast<std::streamsize>(size))
           .flush())
    fail(Code::kOutOfMemory, "cannot copy {} of weights", byte_count_text(static_cast<int64_t>(size)));
  return {path, closer};
}

class MeanBlob final : public nvcaffeparser1::IBinaryProtoBlob {
 public:
  explicit MeanBlob(Tensor values) : values_(std::move(values)) {}
  const void* getData() override { return values_.data(); }
  DimsNCHW getDimensions() override {
    DimsNCHW dims(1, 1, 1, 1);
    std::copy_n(values_.shape().rbegin(), std::min(values_.rank(), 4), std::reverse_iterator(dims.d + 4));
    return dims;
  }

 private:
  Tensor values_;
};

}  // namespace

struct CaffeParserState {
  struct Blobs final : nvcaffeparser1::IBlobNameToTensor {
    ITensor* find(const char* given) const override {
      return attempt<ITensor*>(graph->reporter(), nullptr, [&]() -> ITensor* {
        const std::string name = required_text(given, "the name of a blob");
        if (const auto& asked = layer->whole->part.outputs; std::ranges::count(asked, name) > 0)
          return &layer->outputs[std::ranges::find(asked, name) - asked.begin()]->api;
        for (const ParsedModel::Layer& each : layer->whole->model.layers())
          if (std::ranges::count(each.outputs, name) > 0) return &add_model_output(*layer, name).api;
        const std::vector<std::string>& ports = layer->whole->ports;
        const auto port = std::ranges::find(ports, name);
        if (port == ports.end()) fail(Code::kInvalidArgument, "the model has no blob {}", quote(name));
        return &layer->inputs[port - ports.begin()]->api;
      });
    }

    std::shared_ptr<Graph> graph;
    LayerState* layer = nullptr;
  };

  const Blobs* parse(const nvcaffeparser1::ICaffeParser& parser, const std::shared_ptr<Graph>& graph,
                     WholeModel whole) {
    ask_factories(parser, whole);
    const std::vector<TensorInfo> inputs = ports_of(*graph, whole).inputs;
    Blobs& blobs = parsed.emplace_back();
    blobs.graph = graph;
    blobs.layer = &add_model(*graph, std::move(whole), inputs);
    return &blobs;
  }

  std::deque<Blobs> parsed;
};

struct UffParserState {
  void parse(Graph& graph, const Source& source) const {
    WholeModel whole{ParsedModel(source), {.shapes = shapes}};
    std::vector<std::string> marked;
    try {
      marked = ports_of(graph, whole).outputs;
    } catch (const Error&) {  // The outputs that are registered may come before the fault. If not, it comes again.
    }
    std::vector<std::string> names;
    const auto add = [&](const std::string& name) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    };
    for (const std::string& name : outputs) {
      const bool means_all = name.starts_with("MarkOutput");
      if (!means_all) add(name);
      for (const std::string& each : marked) {
        const bool is_sibling =
            each.starts_with(name + "_") && each.find_first_not_of("0123456789", name.size() + 1) == std::string::npos;
        if (means_all || is_sibling) add(each);
      }
    }
    whole.part.outputs = names;
    const ParsedModel::Ports ports = ports_of(graph, whole);
    LayerState& layer = add_model(graph, std::move(whole), ports.inputs);
    for (const std::string& name : ports.outputs) graph.mark_output(add_model_output(layer, name));
  }

  ShapeMap shapes;
  std::vector<std::string> outputs;
};

}  // namespace temper::tensorrt

namespace nvcaffeparser1 {

using namespace temper::tensorrt;

ICaffeParser::ICaffeParser() : mState(std::make_shared<CaffeParserState>()) {}

const IBlobNameToTensor* ICaffeParser::parse(const char* deploy, const char* model, INetworkDefinition& network,
                                             DataType) noexcept {
  return attempt<const IBlobNameToTensor*>(&network, nullptr, [&] {
    const temper::Source source(std::filesystem::path(required_text(deploy, "the path of the .prototxt")));
    std::optional<std::filesystem::path> weights;
    if (model != nullptr && *model != '\0') weights = std::filesystem::absolute(model);
    return mState->parse(*this, network.graph, {temper::ParsedModel(source, weights)});
  });
}

const IBlobNameToTensor* ICaffeParser::parseBuffers(const void* deploy, size_t deployLength, const void* model,
                                                    size_t modelLength, INetworkDefinition& network,
                                                    DataType) noexcept {
  return attempt<const IBlobNameToTensor*>(&network, nullptr, [&] {
    const temper::Source source = source_in_memory(deploy, deployLength);
    if (model == nullptr || modelLength == 0) return mState->parse(*this, network.graph, {temper::ParsedModel(source)});
    const auto [path, file] = file_in_memory(model, modelLength);
    return mState->parse(*this, network.graph, {.model = temper::ParsedModel(source, path), .weights_file = file});
  });
}

IBinaryProtoBlob* ICaffeParser::parseBinaryProto(const char* path) noexcept {
  return attempt<IBinaryProtoBlob*>({nullptr, getErrorRecorder()}, nullptr, [&] {
    return new MeanBlob(temper::read_caffe_blob(required_text(path, "the path of the .binaryproto")));
  });
}

}  // namespace nvcaffeparser1

namespace nvuffparser {

using namespace temper::tensorrt;

IUffParser::IUffParser() : mState(std::make_shared<UffParserState>()) {}

bool IUffParser::registerInput(const char* name, Dims dims, UffInputOrder) noexcept {
  return attempt({nullptr, getErrorRecorder()}, [&] {
    Sizes shape = sizes_of(dims);
    shape.insert(shape.begin(), 1);
    mState->shapes[required_text(name, "the name of an input")] = shape;
  });
}

bool IUffParser::registerOutput(const char* name) noexcept {
  return attempt({nullptr, getErrorRecorder()},
                 [&] { mState->outputs.push_back(required_text(name, "the name of an output")); });
}

bool IUffParser::parse(const char* path, INetworkDefinition& network, DataType) noexcept {
  return attempt(&network, [&] {
    mState->parse(*network.graph, temper::Source(std::filesystem::path(required_text(path, "the path of the model"))));
  });
}

bool IUffParser::parseBuffer(const char* buffer, size_t size, INetworkDefinition& network, DataType) noexcept {
  return attempt(&network, [&] { mState->parse(*network.graph, source_in_memory(buffer, size)); });
}

}  // namespace nvuffparser
