#include "temper/network.h"

#include "api/state.h"
#include "compiler/refit.h"
#include "import/built_in_plugins.h"
#include "import/network/definition.h"
#include "import/network/serialize.h"
#include "import/onnx/onnx.h"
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

Source::Source(const Network& network)
    : state_(guarded([&] { return std::make_shared<const State>(snapshot_of(network)); })) {}

Engine build(const Network& network, const BuildOptions& options) { return build(Source(network), options); }

Engine refit_from(const Engine& engine, const Network& network) {
  return guarded(
      [&] { return engine_of(refit_model(loaded_of(engine), OpenSource(snapshot_of(network)), std::nullopt)); });
}

}  // namespace temper
