#include "temper/network.h"

#include "api/state.h"
#include "compiler/profiles.h"
#include "compiler/refit.h"
#include "import/built_in_plugins.h"
#include "import/caffe/blobs.h"
#include "import/network/definition.h"
#include "import/network/parsed.h"
#include "import/network/serialize.h"
#include "import/onnx/onnx.h"
#include "import/onnx/operators.h"
#include "plugins/registry.h"
#include "support/boundary.h"

namespace temper {
namespace {

DefinedModel snapshot_of(const Network& network) {
  const auto model = std::make_shared<const onnx::ModelDef>(network.definition().model());
  const auto import = [model](const ImportOptions& options) {
    Model imported = onnx::import_parsed(*model, options);
    imported.graph = remove_dead_nodes(std::move(imported.graph));
    return imported;
  };
  return {import, [model] { return detach_network(*model); }};
}

}  // namespace

Network::Network(int opset) : Network(guarded([&] { return std::make_shared<NetworkDefinition>(opset); })) {}

Network::Network(const Network& other) : Network(guarded([&] { return other.definition().copy(); })) {}

Network& Network::operator=(const Network& other) {
  if (this != &other) *this = Network(other);
  return *this;
}

NetworkDefinition& Network::definition() const {
  if (!definition_) fail(Code::kInvalidArgument, "the network has been moved from");
  return *definition_;
}

std::string Network::input(const std::string& name, DType dtype, const std::vector<Size>& shape) {
  return guarded([&] { return definition().add_input(name, dtype, shape); });
}

std::string Network::weight(const Tensor& value, const std::string& name) {
  return guarded([&] { return definition().add_weight({value, NetworkWeight::BareView::kCopy}, name); });
}

std::string Network::borrow_weight(const Tensor& value, const std::string& name) {
  return guarded([&] { return definition().add_weight({value, NetworkWeight::BareView::kBorrow}, name); });
}

std::string Network::add(const std::string& op, const std::vector<std::string>& inputs, const Attributes& attributes,
                         const std::string& name) {
  return guarded([&] { return definition().add_layer({op, inputs, attributes, name, std::nullopt}).front(); });
}

std::vector<std::string> Network::add_multiple(int count, const std::string& op, const std::vector<std::string>& inputs,
                                               const Attributes& attributes, const std::string& name) {
  return guarded([&] { return definition().add_layer({op, inputs, attributes, name, count}); });
}

void Network::mark_output(const std::string& tensor) {
  guarded([&] { definition().mark_output(tensor); });
}

TensorInfo Network::info(const std::string& tensor) const {
  return guarded([&] { return definition().info(tensor); });
}

Network Network::subgraph() {
  return guarded([&] { return Network(definition().subgraph()); });
}

bool Network::supports(const std::string& op) {
  return guarded([&] { return is_implemented(node_of_operator(op)); });
}

bool Network::is_operator(const std::string& op) {
  return guarded([&] { return onnx::find_operator(node_of_operator(op)) != nullptr; });
}

std::optional<Error> Network::check(const std::string& op, const std::vector<std::string>& inputs,
                                    const Attributes& attributes, int result_count) const {
  try {
    guarded([&] { definition().try_layer({op, inputs, attributes, "", result_count}); });
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() == Code::kOutOfMemory) throw;  // That says nothing about the layer.
    return error;
  }
}

std::set<std::pair<std::string, std::string>> Network::plugins() {
  return guarded([] {
    std::set<std::pair<std::string, std::string>> all;
    for (const auto& [name, function] : built_in_plugins())
      for (const std::string& version : built_in_versions(name)) all.emplace(name, version);
    for (const std::string& name : plugins::names())
      for (const std::string& version : plugins::versions(name)) all.emplace(name, version);
    return all;
  });
}

std::vector<std::byte> Network::serialize() const {
  return guarded([&] { return serialize_network(definition().model()); });
}

ParsedModel::ParsedModel(const Source& source, const std::optional<std::filesystem::path>& weights) {
  const OpenSource& opened = source.state();
  guarded([&] {
    if (opened.defined || opened.is_engine()) fail(Code::kInvalidArgument, "only the file of a model can be parsed");
    opened.about([&] {
      state_ = std::make_shared<const State>(opened.bytes.read(0, opened.bytes.size()), opened.path, weights);
    });
  });
}

bool ParsedModel::is_onnx() const { return state_->onnx_model.has_value(); }
const std::vector<ParsedModel::Layer>& ParsedModel::layers() const { return state_->layers; }
const TensorMap& ParsedModel::weights() const { return state_->weights; }
const std::map<std::string, std::string>& ParsedModel::metadata() const { return state_->metadata; }

ParsedModel::Ports ParsedModel::ports(const Part& part) const {
  return guarded([&] { return state_->ports(part); });
}

void ParsedModel::add_layer(Network& network, int index, const std::string& name, const Names& inputs,
                            const Names& results) const {
  guarded([&] { state_->add_layer(network.definition(), index, name, inputs, results); });
}

void ParsedModel::add_whole(Network& network, const Part& part, const std::map<std::string, std::string>& inputs,
                            const Names& results) const {
  guarded([&] { state_->add_whole(network.definition(), part, inputs, results); });
}

Tensor read_caffe_blob(const std::filesystem::path& path) {
  return guarded([&] { return caffe::read_blob_file(path); });
}

Source::Source(const Network& network)
    : state_(guarded([&] { return std::make_shared<const State>(snapshot_of(network)); })) {}

std::set<std::string> computed_layers(const Network& network, const std::vector<Profile>& profiles) {
  return guarded([&] {
    const Graph graph = import_with_profiles(snapshot_of(network).import, {}, profiles).model.graph;
    std::set<std::string> names;
    for (std::vector<const Graph*> pending = {&graph}; !pending.empty();) {
      const Graph& next = *pending.back();
      pending.pop_back();
      for (const Node& node : next.nodes) {
        names.insert(node.layers.begin(), node.layers.end());
        node.op.read_fields([&](std::string_view /*name*/, FieldRef field) {
          if (auto* const* inner = std::get_if<GraphRef*>(&field)) pending.push_back(&***inner);
        });
      }
    }
    return names;
  });
}

Engine build(const Network& network, const BuildOptions& options) { return build(Source(network), options); }

Engine refit_from(const Engine& engine, const Network& network) {
  return guarded(
      [&] { return engine_of(refit_model(loaded_of(engine), OpenSource(snapshot_of(network)), std::nullopt)); });
}

}  // namespace temper
