#include "import/network/parsed.h"

#include <algorithm>

#include "import/caffe/blobs.h"
#include "import/caffe/caffe.h"
#include "import/caffe/prototxt.h"
#include "import/onnx/onnx.h"
#include "import/onnx/operators.h"
#include "import/onnx/schedule.h"
#include "import/onnx/scope.h"
#include "ir/rebuild.h"

namespace temper {
namespace {

using Renaming = std::map<std::string, std::string>;

/// The operands, and then each name that the node's subgraphs capture.
onnx::Names operands_and_captures(const onnx::NodeDef& node) {
  onnx::NodeDef without_operands = node;
  without_operands.inputs.clear();
  const onnx::Names read = onnx::names_read(without_operands);
  const std::set<std::string> captures(read.begin(), read.end());
  onnx::Names names = node.inputs;
  names.insert(names.end(), captures.begin(), captures.end());
  return names;
}

Network::Attributes plain_attributes(const onnx::NodeDef& node) {
  Network::Attributes plain;
  for (const auto& entry : node.attributes) {
    const auto keep = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, onnx::StoredTensor>) {
        if (onnx::find_dtype(value.element_code)) plain.emplace(entry.first, value.tensor);
      } else if constexpr (std::is_constructible_v<Network::Attribute, T>) {
        plain.emplace(entry.first, value);
      }
    };
    std::visit(keep, entry.second);
  }
  return plain;
}

void rename(std::string& name, const Renaming& renaming) {
  if (const auto found = renaming.find(name); found != renaming.end()) name = found->second;
}

/// Pins the node, and those inside it, to their model's opsets, and renames what its subgraphs capture.
void transplant(onnx::NodeDef& node, const onnx::Opsets& opsets, const Renaming& captures) {
  for (auto& [name, attribute] : node.attributes) {
    auto* shared = std::get_if<std::shared_ptr<const onnx::GraphDef>>(&attribute);
    if (shared == nullptr) continue;
    onnx::GraphDef graph = **shared;
    Renaming visible = captures;
    for (const onnx::PortDef& input : graph.inputs) visible.erase(input.name);
    for (const auto& weight : graph.weights) visible.erase(weight.first);
    for (const onnx::NodeDef& inner : graph.nodes)
      for (const std::string& output : inner.outputs) visible.erase(output);
    for (onnx::NodeDef& inner : graph.nodes) {
      for (std::string& input : inner.inputs) rename(input, visible);
      transplant(inner, opsets, visible);
    }
    for (onnx::PortDef& output : graph.outputs) rename(output.name, visible);
    *shared = std::make_shared<const onnx::GraphDef>(std::move(graph));
  }
  node.attributes[onnx::kOpsetAttribute] = opsets.contains(node.domain) ? opsets.at(node.domain) : onnx::kNewestOpset;
}

TensorInfo port_info(const std::string& name, DType dtype, const Shape& shape) {
  TensorInfo info{.name = name, .dtype = dtype};
  for (const Dim& size : shape) {
    info.shape.push_back(size.constant().value_or(-1));
    info.dim_names.push_back(size.is_constant() ? "" : size.as_symbol()->name);
  }
  return info;
}

/// `inputs` are by name. Symbols that the graph defines get new names, since the builder has some of its own.
Values inline_model(Builder& b, const Graph& graph, const std::map<std::string, Value>& inputs) {
  std::map<std::string, Dim> defined;
  std::set<std::string> given;
  Values operands;
  for (const Port& input : graph.inputs) {
    if (!inputs.contains(input.name)) fail(Code::kInvalidArgument, "input {} is given no tensor", quote(input.name));
    operands.push_back(b.cast(inputs.at(input.name), graph.type(input.value).dtype));
    for (const Dim& size : operands.back().shape())
      size.for_each_symbol([&](const Atom& symbol) { given.insert(symbol.name); });
  }
  const auto renamed = [&](const Atom& symbol) -> std::optional<Dim> {
    if (symbol.name.starts_with('@') || given.contains(symbol.name)) return std::nullopt;
    if (!defined.contains(symbol.name)) defined[symbol.name] = b.fresh_symbol(symbol.bounds);
    return defined[symbol.name];
  };
  return b.inline_graph(substitute_symbols(graph, renamed), operands);
}

}  // namespace

ParsedModel::State::State(std::string bytes, std::optional<std::filesystem::path> path,
                          std::optional<std::filesystem::path> weights)
    : path_(std::move(path)), weights_path_(std::move(weights)) {
  reject_lookalikes(bytes);
  if (onnx::recognize(bytes)) {
    onnx_model = onnx::parse_model(bytes, {path_, weights_path_});
    list_onnx_layers();
    return;
  }
  bytes_ = std::move(bytes);
  if (format_of({bytes_, path_}).recognize == caffe::recognize && !caffe::is_weights_file(bytes_)) list_caffe_layers();
}

void ParsedModel::State::list_onnx_layers() {
  const onnx::GraphDef& graph = onnx_model->graph;
  metadata = onnx_model->metadata;
  for (const auto& [name, weight] : graph.weights)
    if (onnx::find_dtype(weight.element_code)) weights.emplace(name, weight.tensor);
  nodes_ = onnx::make_schedule(graph, graph.outputs).nodes;
  for (const onnx::NodeDef* node : nodes_) {
    layers.push_back({.name = node->name,
                      .op = node->domain.empty() ? node->op : text("{}::{}", node->domain, node->op),
                      .inputs = operands_and_captures(*node),
                      .outputs = node->outputs,
                      .attributes = plain_attributes(*node)});
  }
}

void ParsedModel::State::list_caffe_layers() {
  std::optional<caffe::WeightsFile> file;
  if (weights_path_) at_place([&] { return weights_path_->string(); }, [&] { file.emplace(*weights_path_); });
  std::map<std::string, int> occurrences;
  const caffe::NetDef net = caffe::read_prototxt(bytes_, {});
  for (const caffe::LayerDef& def : net.layers) {
    Layer& layer = layers.emplace_back(Layer{def.name, def.type, def.bottoms, def.tops});
    for (const std::string& field : def.fields.unread()) layer.attributes.emplace(field, std::string());
    for (const Message& blob : file ? file->blobs_of(def.name, occurrences[def.name]++) : def.blobs)
      layer.blobs.push_back(caffe::read_blob(blob));
  }
}

Graph ParsedModel::State::import(const Part& part, ImportOptions options) const {
  options.weights = weights_path_;
  options.outputs = part.outputs;
  options.corrections = part.fields;
  const ModelSource source{bytes_, path_};
  const auto read = [&] {
    Model model = onnx_model ? onnx::import_parsed(*onnx_model, options) : format_of(source).import(source, options);
    return remove_dead_nodes(std::move(model.graph));
  };
  return path_ ? at_place([&] { return path_->string(); }, read) : read();
}

ParsedModel::Ports ParsedModel::State::ports(const Part& part) const {
  Ports result;
  if (!onnx_model) {
    ImportOptions options;
    for (const auto& [name, sizes] : part.shapes) options.input_shapes[name] = Shape(sizes.begin(), sizes.end());
    const Graph graph = import(part, options);
    for (const Port& port : graph.inputs)
      result.inputs.push_back(port_info(port.name, graph.type(port.value).dtype, graph.type(port.value).shape));
    for (const Port& port : graph.outputs) result.outputs.push_back(port.name);
    return result;
  }
  std::vector<DeclaredInput> declared;
  for (const auto& [name, type] : onnx_model->graph.inputs) {
    if (type.is_sequence || type.is_optional || !onnx::find_dtype(type.element_code))
      fail(Code::kUnsupported, "input {} is not a tensor of numbers, which is all that a network takes", quote(name));
    if (!type.shape) result.inputs_without_rank.push_back(name);
    declared.push_back({name, type.shape.value_or(std::vector<DeclaredDim>())});
  }
  const std::vector<Shape> shapes = resolve_input_shapes(declared, {});
  for (int index = 0; index < count_of(shapes); ++index) {
    const onnx::PortDef& port = onnx_model->graph.inputs[index];
    result.inputs.push_back(port_info(port.name, onnx::dtype_of(port.type.element_code), shapes[index]));
  }
  for (const onnx::PortDef& port : onnx_model->graph.outputs) result.outputs.push_back(port.name);
  return result;
}

void ParsedModel::State::add_layer(NetworkDefinition& network, int index, const std::string& name, const Names& inputs,
                                   const Names& results) const {
  if (index < 0 || index >= count_of(nodes_)) fail(Code::kInvalidArgument, "there is no ONNX layer {}", index);
  const Layer& layer = layers[index];
  if (inputs.size() != layer.inputs.size() || results.size() != layer.outputs.size()) {
    fail(Code::kInvalidArgument, "layer {} has {} inputs and {} outputs, but is given {} and {}", quote(layer.name),
         layer.inputs.size(), layer.outputs.size(), inputs.size(), results.size());
  }
  onnx::NodeDef node = *nodes_[index];
  Renaming captures;
  for (size_t i = node.inputs.size(); i < inputs.size(); ++i) captures[layer.inputs[i]] = inputs[i];
  transplant(node, onnx_model->opsets, captures);
  node.name = name;
  std::copy_n(inputs.begin(), node.inputs.size(), node.inputs.begin());
  node.outputs = results;
  network.add_node(std::move(node), onnx_model->functions);
}

void ParsedModel::State::add_whole(NetworkDefinition& network, const Part& part,
                                   const std::map<std::string, std::string>& inputs, const Names& results) const {
  if (results.empty() || results.size() != part.outputs.size())
    fail(Code::kInvalidArgument, "{} outputs are asked for, but {} are named", part.outputs.size(), results.size());
  onnx::NodeDef node{.name = results.front(), .op = "Model", .outputs = results};
  Names ports;
  for (const auto& [port, tensor] : inputs) {
    ports.push_back(port);
    node.inputs.push_back(tensor);
  }
  const auto apply = [self = shared_from_this(), part, ports](Builder& b, const onnx::Items& operands,
                                                              const onnx::ModelImport& outer) {
    ImportOptions options{.note_input = outer.note_input};
    std::map<std::string, Value> values;
    for (int i = 0; i < count_of(ports); ++i) {
      values[ports[i]] = operands[i].tensor;
      options.input_shapes[ports[i]] = operands[i].tensor.shape();
    }
    const Graph graph = self->import(part, options);
    const Values outputs = inline_model(b, graph, values);
    onnx::Items items;
    for (const std::string& name : part.outputs) {
      const auto port = std::ranges::find(graph.outputs, name, &Port::name);
      if (port == graph.outputs.end()) fail(Code::kInvalidArgument, "the model has no tensor {}", quote(name));
      items.emplace_back(outputs[port - graph.outputs.begin()]);
    }
    return items;
  };
  node.embedded = std::make_shared<const onnx::EmbeddedModel>(onnx::EmbeddedModel{apply});
  network.add_node(std::move(node), {});
}

}  // namespace temper
