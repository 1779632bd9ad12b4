// From `ModelDef` to the generated messages: the inverse of `onnx/parse.cpp`, for what a network can hold.
#include "import/network/serialize.h"

#include <algorithm>
#include <set>
#include <utility>

#include "import/onnx/detach.h"
#include "import/onnx/schedule.h"
#include "import/onnx/schema.pb.h"
#include "support/dtype.h"

namespace temper {
namespace {

namespace schema = temper_schema::onnx;

void require_fits_in_file(int64_t size_bytes) {
  if (size_bytes <= INT32_MAX) return;
  throw Error(Code::kUnsupported,
              text("the network takes {}, but an ONNX model holds at most 2 GiB", byte_count_text(size_bytes)))
      .add_note("build from the network itself, which has no limit");
}

/// The oldest version of the file format that has the types of an opset.
int64_t format_version_for(int64_t opset) { return std::clamp<int64_t>(opset - 12, 10, 13); }

void write_tensor(const onnx::StoredTensor& stored, schema::Tensor& message) {
  const Tensor& tensor = stored.tensor;
  message.set_element_type(stored.element_code);
  for (const int64_t size : tensor.shape()) message.add_sizes(size);
  std::string& bytes = *message.mutable_raw();
  const int bits = bit_width(tensor.dtype());
  if (tensor.dtype() == DType::kBool || bits >= 8) {
    bytes.assign(std::string_view(static_cast<const char*>(tensor.data()), tensor.size_bytes()));
    return;
  }
  bytes.resize(onnx::stored_size_bytes(tensor.dtype(), tensor.shape()));
  int64_t position = 0;
  for (const std::uint8_t code : tensor.elements<std::uint8_t>()) {
    bytes[position / 8] = static_cast<char>(bytes[position / 8] | (code << (position % 8)));
    position += bits;
  }
}

void write_port(const onnx::PortDef& port, schema::Port& message) {
  message.set_name(port.name);
  schema::Type* type = message.mutable_type();
  if (port.type.is_optional) type = type->mutable_maybe()->mutable_inner();
  if (port.type.is_sequence) type = type->mutable_sequence()->mutable_inner();
  type->mutable_tensor()->set_element_type(port.type.element_code);
  if (!port.type.shape) return;
  schema::Type::Shape& shape = *type->mutable_tensor()->mutable_shape();
  for (const DeclaredDim& dim : *port.type.shape) {
    schema::Type::Dimension& dimension = *shape.add_dimensions();
    if (dim.size >= 0) dimension.set_size(dim.size);
    if (dim.size < 0 && !dim.name.empty()) dimension.set_name(dim.name);
  }
}

/// Other readers know nothing of the version to which a node is pinned.
void require_one_opset(const onnx::GraphDef& graph, const onnx::Opsets& opsets) {
  for (const onnx::NodeDef& node : graph.nodes) {
    for (const onnx::GraphDef* inner : onnx::subgraphs_of(node)) require_one_opset(*inner, opsets);
    const auto pinned = node.attributes.find(onnx::kOpsetAttribute);
    if (!node.domain.empty() || pinned == node.attributes.end()) continue;
    if (const auto* version = std::get_if<int64_t>(&pinned->second); version != nullptr && *version != opsets.at("")) {
      fail(Code::kUnsupported, "{} is of opset {} and the network of {}, but an ONNX model has only one",
           onnx::describe(node), *version, opsets.at(""));
    }
  }
}

class ModelWriter {
 public:
  schema::Model write(const onnx::ModelDef& model) {
    schema::Model message;
    message.set_format_version(format_version_for(model.opsets.at("")));
    write_graph(model.graph, "network", *message.mutable_graph());
    for (const auto& [key, function] : model.functions) write_function(key, function, *message.add_functions());
    for (const std::string& domain : domains_) {
      schema::Opset& opset = *message.add_opsets();
      opset.set_domain(domain);
      opset.set_version(model.opsets.contains(domain) ? model.opsets.at(domain) : 1);
    }
    require_fits_in_file(static_cast<int64_t>(message.ByteSizeLong()));
    return message;
  }

 private:
  void write_graph(const onnx::GraphDef& graph, const std::string& name, schema::Graph& message) {
    message.set_name(name);
    for (const onnx::NodeDef& node : graph.nodes) write_node(node, *message.add_nodes());
    for (const auto& [weight_name, weight] : graph.weights) {
      schema::Tensor& tensor = *message.add_weights();
      tensor.set_name(weight_name);
      write_tensor(weight, tensor);
    }
    for (const onnx::PortDef& port : graph.inputs) write_port(port, *message.add_inputs());
    for (const onnx::PortDef& port : graph.outputs) write_port(port, *message.add_outputs());
  }

  void write_function(const onnx::FunctionKey& key, const onnx::FunctionDef& function, schema::Function& message) {
    message.set_domain(std::get<0>(key));
    message.set_name(std::get<1>(key));
    message.set_overload(std::get<2>(key));
    for (const onnx::PortDef& port : function.body.inputs) message.add_inputs(port.name);
    for (const onnx::PortDef& port : function.body.outputs) message.add_outputs(port.name);
    for (const onnx::NodeDef& node : function.body.nodes) write_node(node, *message.add_nodes());
    for (const std::string& name : function.attribute_names) message.add_attribute_names(name);
    for (const auto& [name, value] : function.defaults) write_attribute(name, value, *message.add_defaults());
    for (const auto& [domain, version] : function.opsets) {
      schema::Opset& opset = *message.add_opsets();
      opset.set_domain(domain);
      opset.set_version(version);
    }
  }

  void write_node(const onnx::NodeDef& node, schema::Node& message) {
    if (node.embedded)
      fail(Code::kUnsupported, "a network with a whole model inside can be neither serialised nor refitted");
    if (!node.overload.empty()) message.set_overload(node.overload);
    message.set_name(node.name);
    message.set_op(node.op);
    if (!node.domain.empty()) message.set_domain(node.domain);
    domains_.insert(node.domain);
    for (const std::string& name : node.inputs) message.add_inputs(name);
    for (const std::string& name : node.outputs) message.add_outputs(name);
    for (const auto& [name, value] : node.attributes) write_attribute(name, value, *message.add_attributes());
  }

  void write_attribute(const std::string& name, const onnx::Attribute& value, schema::Attribute& message) {
    enum Kind : std::uint8_t { kReal = 1, kInteger, kWord, kTensor, kGraph, kReals, kIntegers, kWords };
    message.set_name(name);
    if (const auto* real = std::get_if<double>(&value)) {
      message.set_kind(kReal);
      message.set_real(static_cast<float>(*real));
    } else if (const auto* integer = std::get_if<int64_t>(&value)) {
      message.set_kind(kInteger);
      message.set_integer(*integer);
    } else if (const auto* word = std::get_if<std::string>(&value)) {
      message.set_kind(kWord);
      message.set_word(*word);
    } else if (const auto* tensor = std::get_if<onnx::StoredTensor>(&value)) {
      message.set_kind(kTensor);
      write_tensor(*tensor, *message.mutable_tensor());
    } else if (const auto* reals = std::get_if<onnx::Reals>(&value)) {
      message.set_kind(kReals);
      for (const double each : *reals) message.add_reals(static_cast<float>(each));
    } else if (const auto* integers = std::get_if<Ints>(&value)) {
      message.set_kind(kIntegers);
      for (const int64_t each : *integers) message.add_integers(each);
    } else if (const auto* words = std::get_if<onnx::Names>(&value)) {
      message.set_kind(kWords);
      for (const std::string& each : *words) message.add_words(each);
    } else if (const auto* reference = std::get_if<onnx::AttributeReference>(&value)) {
      message.set_reference(reference->name);
    } else if (const auto* type = std::get_if<onnx::TypeDef>(&value)) {
      schema::Port port;
      write_port({"", *type}, port);
      *message.mutable_type() = port.type();
    } else {
      message.set_kind(kGraph);
      write_graph(*std::get<std::shared_ptr<const onnx::GraphDef>>(value), name, *message.mutable_graph());
    }
  }

  std::set<std::string> domains_ = {""};
};

}  // namespace

std::vector<std::byte> serialize_network(const onnx::ModelDef& model) {
  require_one_opset(model.graph, model.opsets);
  int64_t weight_bytes = 0;
  for (const auto& [name, weight] : model.graph.weights)
    weight_bytes += onnx::stored_size_bytes(weight.tensor.dtype(), weight.tensor.shape());
  require_fits_in_file(weight_bytes);  // Before they are copied.

  const schema::Model message = ModelWriter().write(model);
  std::vector<std::byte> bytes(message.ByteSizeLong());
  TEMPER_CHECK(message.SerializeToArray(bytes.data(), static_cast<int>(bytes.size())));
  return bytes;
}

DetachedModel detach_network(onnx::ModelDef model) {
  // Empty tensors stand in for the weights meanwhile, so that their aliases are found.
  std::map<std::string, Tensor> weights;
  for (auto& [name, weight] : model.graph.weights)
    weights[name] = std::exchange(weight.tensor, Tensor::empty(weight.tensor.dtype(), {0}));
  const std::string bytes = ModelWriter().write(model).SerializeAsString();
  DetachedModel parts = onnx::detach({bytes, std::nullopt}, {});
  for (auto& [name, weight] : weights) parts.weights[name] = std::move(weight);
  return parts;
}

}  // namespace temper
