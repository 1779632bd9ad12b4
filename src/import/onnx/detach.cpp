#include "import/onnx/detach.h"

#include "import/onnx/element_code.h"
#include "import/onnx/model.h"
#include "import/onnx/schema.h"
#include "import/tensor_proto.h"
#include "support/dtype.h"

namespace temper::onnx {
namespace {

bool is_unary_result(const schema::Node& node, std::string_view op) {
  return node.op == op && (node.domain.empty() || node.domain == "ai.onnx") && node.outputs.size() == 1;
}

/// `take` says whether it has taken the item. The others keep their order.
template <class T, class Take>
void remove_taken(std::vector<T>& items, const Take& take) {
  std::vector<T> kept;
  for (T& item : items)
    if (!take(item)) kept.push_back(std::move(item));
  items = std::move(kept);
}

// The recursion through subgraphs is as deep as the messages, which the parser limits.
class Detacher {
 public:
  explicit Detacher(ExternalData external) : external_(std::move(external)) {}

  DetachedModel run(schema::Model& model) {
    if (model.graph) {
      schema::Graph& graph = model.graph.edit();
      remove_taken(graph.weights, [&](schema::Tensor& tensor) { return take(tensor.name, tensor); });
      remove_taken(graph.nodes, [&](schema::Node& node) { return take_constant(node); });
      for (const schema::Node& node : graph.nodes) note_alias(node);
      embed(graph);
    }
    for (schema::Function& function : model.functions) embed(function.nodes);
    if (schema::encoded_size_bytes(model) > INT32_MAX)
      fail(Code::kUnsupported, "a refittable model may have at most 2 GiB besides the weights of its main graph");
    result_.structure = schema::encode(model);
    return std::move(result_);
  }

 private:
  Tensor read(schema::Tensor& tensor, DType dtype) const {
    const Ints shape(tensor.sizes.begin(), tensor.sizes.end());
    std::map<std::string, std::string> entries;
    for (const schema::Entry& entry : tensor.external) entries[entry.key] = entry.value;
    if (tensor.is_external != 1 && tensor.raw.empty()) return parse_tensor_proto(schema::encode(tensor)).tensor;
    return at_place([&] { return text("tensor {}", quote(tensor.name)); },
                    [&] {
                      return tensor.is_external == 1 ? external_.read(dtype, shape, entries)
                                                     : tensor_from_bytes(dtype, shape, std::move(tensor.raw));
                    });
  }

  bool take(const std::string& name, schema::Tensor& tensor) {
    const std::optional<DType> dtype = find_dtype(tensor.element_type);
    if (dtype) result_.weights[name] = read(tensor, *dtype);
    return dtype.has_value();
  }

  bool take_constant(schema::Node& node) {
    if (!is_unary_result(node, "Constant") || node.attributes.size() != 1 || !node.attributes[0].tensor) return false;
    schema::Tensor& tensor = node.attributes[0].tensor.edit();
    const std::optional<DType> dtype = find_dtype(tensor.element_type);
    return dtype && is_float(*dtype) && checked_product(Ints(tensor.sizes.begin(), tensor.sizes.end())) > 1 &&
           take(node.outputs[0], tensor);
  }

  void note_alias(const schema::Node& node) {
    if (!is_unary_result(node, "Identity") || node.inputs.size() != 1 || result_.weights.contains(node.outputs[0]))
      return;
    const std::string original =
        result_.aliases.contains(node.inputs[0]) ? result_.aliases.at(node.inputs[0]) : node.inputs[0];
    if (result_.weights.contains(original)) result_.aliases[node.outputs[0]] = original;
  }

  /// Puts the elements of what stays in the structure into it, if they are in another file.
  void embed(schema::Tensor& tensor) const {
    const std::optional<DType> dtype = find_dtype(tensor.element_type);
    if (tensor.is_external != 1 || !dtype) return;
    const Tensor elements = read(tensor, *dtype);
    if (stored_size_bytes(*dtype, elements.shape()) != elements.size_bytes())
      fail(Code::kUnsupported, "a refittable model cannot have external {} outside the weights of its main graph",
           *dtype);
    tensor.raw.assign(static_cast<const char*>(elements.data()), elements.size_bytes());
    tensor.external.clear();
    tensor.is_external = 0;
  }

  void embed(schema::SparseTensor& tensor) const {
    embed(tensor.values.edit());
    embed(tensor.indices.edit());
  }

  void embed(std::vector<schema::Node>& nodes) const {
    for (schema::Node& node : nodes) {
      for (schema::Attribute& attribute : node.attributes) {
        if (attribute.tensor) embed(attribute.tensor.edit());
        if (attribute.sparse_tensor) embed(attribute.sparse_tensor.edit());
        if (attribute.graph) embed(attribute.graph.edit());
      }
    }
  }

  void embed(schema::Graph& graph) const {
    for (schema::Tensor& tensor : graph.weights) embed(tensor);
    for (schema::SparseTensor& tensor : graph.sparse_weights) embed(tensor);
    embed(graph.nodes);
  }

  ExternalData external_;
  DetachedModel result_;
};

}  // namespace

DetachedModel detach(const ModelSource& source, const ImportOptions& options) {
  schema::Model model = schema::decode_model(source.bytes);
  return Detacher({source.path, options.weights}).run(model);
}

void attach_weights(ModelDef& model, const std::map<std::string, Tensor>& weights) {
  GraphDef& graph = model.graph;
  for (const auto& [name, tensor] : weights) graph.weights[name] = {element_code(tensor.dtype()), tensor};
  std::erase_if(graph.inputs, [&](const PortDef& input) { return weights.contains(input.name); });
  std::erase_if(graph.nodes, [&](const NodeDef& node) {
    return node.op == "Identity" && node.outputs.size() == 1 && weights.contains(node.outputs[0]);
  });
}

}  // namespace temper::onnx
