// From `ModelDef` to the messages of a file: the inverse of `onnx/parse.cpp`, for what a network can hold.
#include "import/network/serialize.h"

#include <algorithm>
#include <set>
#include <utility>

#include "import/onnx/detach.h"
#include "import/onnx/schedule.h"
#include "import/onnx/schema.h"
#include "support/dtype.h"

namespace temper {
namespace {

namespace schema = onnx::schema;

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
  message.element_type = stored.element_code;
  for (const int64_t size : tensor.shape()) message.sizes.push_back(size);
  std::string& bytes = message.raw;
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

void write_type(const onnx::TypeDef& type, schema::Type& outermost) {
  schema::Type& present = type.is_optional ? outermost.maybe.edit().inner.edit() : outermost;
  schema::TypeOfTensor& tensor = (type.is_sequence ? present.sequence.edit().inner.edit() : present).tensor.edit();
  tensor.element_type = type.element_code;
  if (!type.shape) return;
  schema::Shape& shape = tensor.shape.edit();
  for (const DeclaredDim& dim : *type.shape) {
    schema::Dimension& dimension = shape.dimensions.emplace_back();
    if (dim.size >= 0) dimension.size = dim.size;
    if (dim.size < 0) dimension.name = dim.name;
  }
}

void write_port(const onnx::PortDef& port, schema::Port& message) {
  message.name = port.name;
  write_type(port.type, message.type.edit());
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
    message.format_version = format_version_for(model.opsets.at(""));
    write_graph(model.graph, "network", message.graph.edit());
    for (const auto& [key, function] : model.functions) write_function(key, function, message.functions.emplace_back());
    for (const std::string& domain : domains_) {
      schema::Opset& opset = message.opsets.emplace_back();
      opset.domain = domain;
      opset.version = model.opsets.contains(domain) ? model.opsets.at(domain) : 1;
    }
    require_fits_in_file(schema::encoded_size_bytes(message));
    return message;
  }

 private:
  void write_graph(const onnx::GraphDef& graph, const std::string& name, schema::Graph& message) {
    message.name = name;
    for (const onnx::NodeDef& node : graph.nodes) write_node(node, message.nodes.emplace_back());
    for (const auto& [weight_name, weight] : graph.weights) {
      schema::Tensor& tensor = message.weights.emplace_back();
      tensor.name = weight_name;
      write_tensor(weight, tensor);
    }
    for (const onnx::PortDef& port : graph.inputs) write_port(port, message.inputs.emplace_back());
    for (const onnx::PortDef& port : graph.outputs) write_port(port, message.outputs.emplace_back());
  }

  void write_function(const onnx::FunctionKey& key, const onnx::FunctionDef& function, schema::Function& message) {
    message.domain = std::get<0>(key);
    message.name = std::get<1>(key);
    message.overload = std::get<2>(key);
    for (const onnx::PortDef& port : function.body.inputs) message.inputs.push_back(port.name);
    for (const onnx::PortDef& port : function.body.outputs) message.outputs.push_back(port.name);
    for (const onnx::NodeDef& node : function.body.nodes) write_node(node, message.nodes.emplace_back());
    for (const std::string& name : function.attribute_names) message.attribute_names.push_back(name);
    for (const auto& [name, value] : function.defaults) write_attribute(name, value, message.defaults.emplace_back());
    for (const auto& [domain, version] : function.opsets) {
      schema::Opset& opset = message.opsets.emplace_back();
      opset.domain = domain;
      opset.version = version;
    }
  }

  void write_node(const onnx::NodeDef& node, schema::Node& message) {
    if (node.embedded)
      fail(Code::kUnsupported, "a network with a whole model inside can be neither serialised nor refitted");
    message.overload = node.overload;
    message.name = node.name;
    message.op = node.op;
    message.domain = node.domain;
    domains_.insert(node.domain);
    for (const std::string& name : node.inputs) message.inputs.push_back(name);
    for (const std::string& name : node.outputs) message.outputs.push_back(name);
    for (const auto& [name, value] : node.attributes) write_attribute(name, value, message.attributes.emplace_back());
  }

  void write_attribute(const std::string& name, const onnx::Attribute& value, schema::Attribute& message) {
    enum Kind : std::uint8_t { kReal = 1, kInteger, kWord, kTensor, kGraph, kReals, kIntegers, kWords };
    message.name = name;
    if (const auto* real = std::get_if<double>(&value)) {
      message.kind = kReal;
      message.real = static_cast<float>(*real);
    } else if (const auto* integer = std::get_if<int64_t>(&value)) {
      message.kind = kInteger;
      message.integer = *integer;
    } else if (const auto* word = std::get_if<std::string>(&value)) {
      message.kind = kWord;
      message.word = *word;
    } else if (const auto* tensor = std::get_if<onnx::StoredTensor>(&value)) {
      message.kind = kTensor;
      write_tensor(*tensor, message.tensor.edit());
    } else if (const auto* reals = std::get_if<onnx::Reals>(&value)) {
      message.kind = kReals;
      for (const double each : *reals) message.reals.push_back(static_cast<float>(each));
    } else if (const auto* integers = std::get_if<Ints>(&value)) {
      message.kind = kIntegers;
      for (const int64_t each : *integers) message.integers.push_back(each);
    } else if (const auto* words = std::get_if<onnx::Names>(&value)) {
      message.kind = kWords;
      for (const std::string& each : *words) message.words.push_back(each);
    } else if (const auto* reference = std::get_if<onnx::AttributeReference>(&value)) {
      message.reference = reference->name;
    } else if (const auto* type = std::get_if<onnx::TypeDef>(&value)) {
      write_type(*type, message.type.edit());
    } else {
      message.kind = kGraph;
      write_graph(*std::get<std::shared_ptr<const onnx::GraphDef>>(value), name, message.graph.edit());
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

  const std::string encoded = schema::encode(ModelWriter().write(model));
  const std::span<const std::byte> bytes = std::as_bytes(std::span(encoded));
  return {bytes.begin(), bytes.end()};
}

DetachedModel detach_network(onnx::ModelDef model) {
  // Empty tensors stand in for the weights meanwhile, so that their aliases are found.
  std::map<std::string, Tensor> weights;
  for (auto& [name, weight] : model.graph.weights)
    weights[name] = std::exchange(weight.tensor, Tensor::empty(weight.tensor.dtype(), {0}));
  const std::string bytes = schema::encode(ModelWriter().write(model));
  DetachedModel parts = onnx::detach({bytes, std::nullopt}, {});
  for (auto& [name, weight] : weights) parts.weights[name] = std::move(weight);
  return parts;
}

}  // namespace temper
