#include <algorithm>
#include <deque>
#include <set>

#include "NvOnnxParser.h"
#include "temper/source.h"
#include "tensorrt/network/lowering.h"
#include "tensorrt/parsers/parsed_layers.h"
#include "tensorrt/plugins/plugin_layers.h"
#include "tensorrt/runtime/refitter.h"

namespace temper::tensorrt {

using ParserCode = nvonnxparser::ErrorCode;

struct ParserErrors {
  struct Entry final : nvonnxparser::IParserError {
    ParserCode code() const override { return kind; }
    const char* desc() const override { return message.c_str(); }
    int32_t node() const override { return index; }
    const char* nodeName() const override { return name.c_str(); }
    const char* nodeOperator() const override { return op.c_str(); }

    ParserCode kind{};
    std::string message;
    int index = -1;
    std::string name;
    std::string op;
  };

  /// Runs `body`, and says whether it succeeded. Its error is listed as well as reported.
  bool record(const Reporter& reporter, ParserCode kind, const std::function<void()>& body) {
    return attempt(reporter, [&] {
      try {
        body();
      } catch (const std::exception& error) {
        entries.emplace_back().kind = kind;
        entries.back().message = error.what();
        throw;
      }
    });
  }

  std::deque<Entry> entries;
};

struct OnnxParserState {
  std::shared_ptr<Graph> graph;
  std::vector<LayerState*> layers;  // Of the last model, if it was accepted.
  Sizes node_indices;
};

namespace {

/// External data is looked for beside `path`, which need not exist itself.
ParsedModel read_onnx(const void* bytes, size_t size, const char* path) {
  if (bytes == nullptr && path == nullptr) fail(Code::kInvalidArgument, "the model is null");
  std::optional<std::filesystem::path> folder;
  if (bytes != nullptr && path != nullptr && *path != '\0') folder = std::filesystem::absolute(path).parent_path();
  const ParsedModel model(bytes != nullptr ? Source(std::span(static_cast<const std::byte*>(bytes), size))
                                           : Source(std::filesystem::path(path)),
                          folder);
  if (!model.is_onnx()) fail(Code::kInvalidModel, "this is a model, but not in the ONNX format");
  return model;
}

/// Adds one model to a network.
class ModelReader {
 public:
  ModelReader(Graph& graph, const ParsedModel& model) : graph_(graph), model_(model) {}

  std::vector<LayerState*> read() {
    graph_.suggest_batch(Graph::Batch::kExplicit);
    if (graph_.has_implicit_batch())
      fail(Code::kInvalidArgument, "an ONNX model needs a network with an explicit batch");
    const ParsedModel::Ports ports = model_.ports({});
    for (const TensorInfo& input : ports.inputs)
      add_input(input, std::ranges::count(ports.inputs_without_rank, input.name) == 0);
    std::vector<LayerState*> layers;
    for (const ParsedModel::Layer& node : model_.layers()) {
      at_place([&] { return "node " + quote(node.name); },
               [&] { layers.push_back(&add_node(node, static_cast<int>(layers.size()))); });
    }
    for (const std::string& name : ports.outputs) add_output(name);
    graph_.metadata.insert(model_.metadata().begin(), model_.metadata().end());
    return layers;
  }

 private:
  // As in TensorRT, the caller gives floats where the model has doubles.
  void add_input(const TensorInfo& input, bool has_rank) {
    const DataType type = data_type_of(input.dtype == DType::kF64 ? DType::kF32 : input.dtype);
    TensorState& tensor = graph_.add_input(input.name, type, has_rank ? dims_of(input.shape) : kNoDims);
    tensor.model_type = input.dtype;
    for (int axis = 0; axis < tensor.dims.nbDims; ++axis)
      if (input.shape[axis] < 0) tensor.dim_names[axis] = input.dim_names[axis];
    tensors_[input.name] = &tensor;
  }

  // An input cannot be an output too, and the name is the input's.
  void add_output(const std::string& name) {
    TensorState* output = tensor_named(name);
    if (output != nullptr && output->is_input) {
      output = graph_.add_layer(std::make_unique<IIdentityLayer>(), LayerType::kIDENTITY, {output}, 1).outputs[0];
      output->name = name + "_output";
    }
    if (output == nullptr) fail(Code::kInvalidModel, "an output has no name");
    output->gives_floats_for_doubles = true;
    graph_.mark_output(*output);
  }

  TensorState* tensor_named(const std::string& name) {
    if (name.empty()) return nullptr;
    if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second;
    if (!model_.weights().contains(name))
      fail(Code::kInvalidModel, "no node, input or initializer gives {}", quote(name));
    TensorState& tensor = graph_.add_tensor(name);
    tensor.weight = model_.weights().at(name);
    return tensors_[name] = &tensor;
  }

  LayerState& add_node(const ParsedModel::Layer& node, int index) {
    TensorStates inputs;
    for (const std::string& name : node.inputs) inputs.push_back(tensor_named(name));
    const std::shared_ptr<UserPlugin> plugin = plugin_for(node, inputs);
    LayerState& layer = plugin ? add_plugin_layer(graph_, inputs, plugin) : add_layer_like(graph_, node, inputs);
    layer.name = node.name;
    if (!plugin) layer.parsed = {model_, index};
    if (plugin && node.outputs.size() > layer.outputs.size())
      fail(Code::kInvalidModel, "it has {} outputs, but its plugin has {}", node.outputs.size(), layer.outputs.size());
    for (size_t at = 0; at < node.outputs.size(); ++at) {
      if (node.outputs[at].empty()) continue;
      TensorState& output = plugin ? *layer.outputs[at] : graph_.add_output(layer);
      output.name = node.outputs[at];
      tensors_[output.name] = &output;
    }
    return layer;
  }

  /// Null unless a user's creator has the node's name and Temper has no operator of it. Shape inputs are moved last.
  static std::shared_ptr<UserPlugin> plugin_for(const ParsedModel::Layer& node, TensorStates& inputs) {
    const std::string type = node.op.substr(node.op.rfind(':') + 1);
    const auto word = [&](const char* name, const char* fallback) -> std::string {
      const auto found = node.attributes.find(name);
      const auto* const value = found != node.attributes.end() ? std::get_if<std::string>(&found->second) : nullptr;
      return value != nullptr ? *value : fallback;
    };
    IPluginCreatorInterface* const creator =
        find_user_creator(type, word("plugin_version", "1"), word("plugin_namespace", ""));
    if (creator == nullptr || (node.op == type && Network::is_operator(type))) return nullptr;
    FieldList fields;
    std::set<std::string> read = {"plugin_version", "plugin_namespace", kShapeInputs};
    for (const PluginField& field : declared_fields(*creator))
      if (node.attributes.contains(field.name) && read.insert(field.name).second)
        fields.add(field, node.attributes.at(field.name));
    for (const auto& entry : node.attributes) {
      if (!read.contains(entry.first))
        warn(text("node {} has the attribute {}, which its plugin does not declare", quote(node.name),
                  quote(entry.first)));
    }
    std::shared_ptr<UserPlugin> plugin =
        UserPlugin::create(*creator, node.name, std::move(fields), TensorRTPhase::kBUILD);
    const auto listed = node.attributes.find(kShapeInputs);
    if (const Sizes* indices =
            listed != node.attributes.end() && plugin->v3 != nullptr ? std::get_if<Sizes>(&listed->second) : nullptr) {
      const size_t count = inputs.size();
      for (const int64_t index : *indices) {
        if (static_cast<size_t>(index) >= count) fail(Code::kInvalidModel, "its shape input {} is not an input", index);
        TensorState* const moved = std::exchange(inputs[index], nullptr);
        if (moved != nullptr) inputs.push_back(moved);
      }
      plugin->shape_input_count = static_cast<int>(inputs.size() - count);
    }
    std::erase(inputs, nullptr);
    return plugin;
  }

  static constexpr const char* kShapeInputs = "tensorrt_plugin_shape_input_indices";

  Graph& graph_;
  const ParsedModel& model_;
  std::map<std::string, TensorState*> tensors_;
};

/// Lists the fault of each node whose inputs are sound, and each unknown operator. Says whether there were none.
bool check_nodes(const Reporter& reporter, const ParsedModel& model, OnnxParserState& parser, ParserErrors& errors) {
  std::set<const TensorState*> unknown;
  for (const TensorState* input : parser.graph->inputs)
    if (input->dims.nbDims < 0) unknown.insert(input);  // Its caller may yet give it a shape.
  bool is_sound = true;
  for (int index = 0; index < std::ssize(parser.layers); ++index) {
    const LayerState& layer = *parser.layers[index];
    const std::string& op = model.layers()[index].op;
    const bool is_blocked =
        std::ranges::any_of(layer.inputs, [&](const TensorState* input) { return unknown.contains(input); });
    const bool is_known = layer.plugin || Network::supports(op);
    const bool passes =
        errors.record(reporter, is_known ? ParserCode::kINVALID_NODE : ParserCode::kUNSUPPORTED_NODE, [&] {
          if (!is_blocked && !layer.outputs.empty()) parser.graph->scratch().name_of(*layer.outputs[0]);
          // One of another domain may be a function of the model.
          if (is_blocked && !is_known && op.find(':') == std::string::npos)
            fail(Code::kUnsupported, "node {} ({}): there is no such operator or plugin", quote(layer.name), op);
        });
    if (is_blocked || !passes) unknown.insert(layer.outputs.begin(), layer.outputs.end());
    if (passes || errors.entries.empty()) continue;
    is_sound = false;
    errors.entries.back().index = index;
    errors.entries.back().name = layer.name;
    errors.entries.back().op = op;
  }
  return is_sound;
}

bool parse_onnx(const Reporter& reporter, OnnxParserState& parser, ParserErrors& errors,
                const std::function<ParsedModel()>& read) noexcept {
  std::optional<ParsedModel> model;
  parser.node_indices.clear();
  return errors.record(reporter, ParserCode::kMODEL_DESERIALIZE_FAILED, [&] {
    model = read();
  }) && errors.record(reporter, ParserCode::kINVALID_GRAPH, [&] {
    publish_creators();
    parser.layers = ModelReader(*parser.graph, *model).read();
  }) && attempt(reporter, false, [&] {
           if (!check_nodes(reporter, *model, parser, errors)) return false;
           for (int index = 0; index < std::ssize(parser.layers); ++index) parser.node_indices.push_back(index);
           return true;
         });
}

void take_weights(const ParsedModel& model, RefitterState& refitter) {
  TensorMap found = model.weights();
  for (const ParsedModel::Layer& node : model.layers()) {
    if (node.outputs.size() != 1) continue;
    const auto value = node.attributes.find("value");
    if (node.op == "Constant" && value != node.attributes.end() && std::holds_alternative<Tensor>(value->second))
      found[node.outputs[0]] = std::get<Tensor>(value->second);
    // Exporters store equal weights once.
    if (node.op == "Identity" && node.inputs.size() == 1 && found.contains(node.inputs[0]))
      found[node.outputs[0]] = found[node.inputs[0]];
  }
  if (!refitter.engine->engine().is_refittable())
    fail(Code::kInvalidArgument, "the engine was built without BuilderFlag.REFIT");
  std::erase_if(found, [&](const auto& entry) { return !refitter.known.contains(entry.first); });
  for (const auto& entry : refitter.known) {
    const bool is_of_layer =
        std::ranges::any_of(refitter.by_layer, [&](const auto& role) { return entry.first.starts_with(role.first); });
    if (!found.contains(entry.first) && !is_of_layer && !refitter.given.contains(entry.first))
      fail(Code::kInvalidModel, "the model lacks the engine's weight {}", quote(entry.first));
  }
  for (auto& [name, values] : found) refitter.given[name] = values;
}

}  // namespace
}  // namespace temper::tensorrt

namespace nvonnxparser {

using namespace temper::tensorrt;

IErrorList::IErrorList(ILogger& logger) : IReporting(&logger), mErrors(std::make_shared<ParserErrors>()) {}
int32_t IErrorList::getNbErrors() const noexcept { return static_cast<int32_t>(mErrors->entries.size()); }
void IErrorList::clearErrors() noexcept { mErrors->entries.clear(); }

const IParserError* IErrorList::getError(int32_t index) const noexcept {
  return index >= 0 && index < getNbErrors() ? &mErrors->entries[index] : nullptr;
}

IParser::IParser(INetworkDefinition& network, ILogger& logger)
    : IErrorList(logger), mState(std::make_shared<OnnxParserState>(OnnxParserState{network.graph})) {}

bool IParser::parse(const void* model, size_t size, const char* path) noexcept {
  return parse_onnx(this, *mState, *mErrors,
                    [&] { return read_onnx(model != nullptr ? model : "", model != nullptr ? size : 0, path); });
}

bool IParser::parseFromFile(const char* path, int32_t) noexcept {
  return parse_onnx(this, *mState, *mErrors, [&] { return read_onnx(nullptr, 0, path); });
}

bool IParser::supportsOperator(const char* op) const noexcept {
  return attempt(this, false, [&] {
    publish_creators();
    return temper::Network::supports(required_text(op, "the name of the operator"));
  });
}

const ITensor* IParser::getLayerOutputTensor(const char* node, int64_t index) noexcept {
  for (const LayerState* layer : mState->layers)
    if (node != nullptr && layer->name == node) return layer->api->getOutput(static_cast<int32_t>(index));
  return nullptr;
}

int64_t IParser::getNbSubgraphs() noexcept { return mState->node_indices.empty() ? 0 : 1; }

int64_t* IParser::getSubgraphNodes(int64_t index, int64_t& length) noexcept {
  length = index == 0 ? std::ssize(mState->node_indices) : 0;
  return mState->node_indices.data();
}

IParserRefitter::IParserRefitter(IRefitter& refitter, ILogger& logger)
    : IErrorList(logger), mRefitter(refitter.state) {}

bool IParserRefitter::refitFromBytes(const void* model, size_t size, const char* path) noexcept {
  return mErrors->record(this, ErrorCode::kREFIT_FAILED,
                         [&] { take_weights(read_onnx(model, size, path), *mRefitter); });
}

bool IParserRefitter::refitFromFile(const char* path) noexcept { return refitFromBytes(nullptr, 0, path); }

}  // namespace nvonnxparser
