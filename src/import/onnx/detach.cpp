#include "import/onnx/detach.h"

#include "import/onnx/element_code.h"
#include "import/onnx/model.h"
#include "import/onnx/schema.pb.h"
#include "import/tensor_proto.h"
#include "import/wire.h"
#include "support/dtype.h"

namespace temper::onnx {
namespace {

namespace schema = temper_schema::onnx;
template <class T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

bool is_unary_result(const schema::Node& node, std::string_view op) {
  return node.op() == op && (node.domain().empty() || node.domain() == "ai.onnx") && node.outputs_size() == 1;
}

/// `take` says whether it has taken the item. The others keep their order.
template <class T, class Take>
void remove_taken(Repeated<T>& items, const Take& take) {
  int kept = 0;
  for (int i = 0; i < items.size(); ++i)
    if (!take(items[i])) items.SwapElements(kept++, i);
  items.DeleteSubrange(kept, items.size() - kept);
}

// The recursion through subgraphs is as deep as the messages, which the parser limits.
class Detacher {
 public:
  explicit Detacher(ExternalData external) : external_(std::move(external)) {}

  DetachedModel run(schema::Model& model) {
    if (model.has_graph()) {
      schema::Graph& graph = *model.mutable_graph();
      remove_taken(*graph.mutable_weights(), [&](schema::Tensor& tensor) { return take(tensor.name(), tensor); });
      remove_taken(*graph.mutable_nodes(), [&](schema::Node& node) { return take_constant(node); });
      for (const schema::Node& node : graph.nodes()) note_alias(node);
      embed(graph);
    }
    for (schema::Function& function : *model.mutable_functions()) embed(*function.mutable_nodes());
    if (!model.SerializeToString(&result_.structure))
      fail(Code::kUnsupported, "a refittable model may have at most 2 GiB besides the weights of its main graph");
    return std::move(result_);
  }

 private:
  Tensor read(schema::Tensor& tensor, DType dtype) const {
    const Ints shape(tensor.sizes().begin(), tensor.sizes().end());
    std::map<std::string, std::string> entries;
    for (const schema::Entry& entry : tensor.external()) entries[entry.key()] = entry.value();
    if (tensor.is_external() != 1 && tensor.raw().empty()) return parse_tensor_proto(tensor.SerializeAsString()).tensor;
    return at_place([&] { return text("tensor {}", quote(tensor.name())); },
                    [&] {
                      return tensor.is_external() == 1
                                 ? external_.read(dtype, shape, entries)
                                 : tensor_from_bytes(dtype, shape, std::move(*tensor.mutable_raw()));
                    });
  }

  bool take(const std::string& name, schema::Tensor& tensor) {
    const std::optional<DType> dtype = find_dtype(tensor.element_type());
    if (dtype) result_.weights[name] = read(tensor, *dtype);
    return dtype.has_value();
  }

  bool take_constant(schema::Node& node) {
    if (!is_unary_result(node, "Constant") || node.attributes_size() != 1 || !node.attributes(0).has_tensor())
      return false;
    schema::Tensor& tensor = *node.mutable_attributes(0)->mutable_tensor();
    const std::optional<DType> dtype = find_dtype(tensor.element_type());
    return dtype && is_float(*dtype) && checked_product(Ints(tensor.sizes().begin(), tensor.sizes().end())) > 1 &&
           take(node.outputs(0), tensor);
  }

  void note_alias(const schema::Node& node) {
    if (!is_unary_result(node, "Identity") || node.inputs_size() != 1 || result_.weights.contains(node.outputs(0)))
      return;
    const std::string original =
        result_.aliases.contains(node.inputs(0)) ? result_.aliases.at(node.inputs(0)) : node.inputs(0);
    if (result_.weights.contains(original)) result_.aliases[node.outputs(0)] = original;
  }

  /// Puts the elements of what stays in the structure into it, if they are in another file.
  void embed(schema::Tensor& tensor) const {
    const std::optional<DType> dtype = find_dtype(tensor.element_type());
    if (tensor.is_external() != 1 || !dtype) return;
    const Tensor elements = read(tensor, *dtype);
    if (stored_size_bytes(*dtype, elements.shape()) != elements.size_bytes())
      fail(Code::kUnsupported, "a refittable model cannot have external {} outside the weights of its main graph",
           *dtype);
    tensor.mutable_raw()->assign(static_cast<const char*>(elements.data()), elements.size_bytes());
    tensor.clear_external();
    tensor.clear_is_external();
  }

  void embed(schema::SparseTensor& tensor) const {
    embed(*tensor.mutable_values());
    embed(*tensor.mutable_indices());
  }

  void embed(Repeated<schema::Node>& nodes) const {
    for (schema::Node& node : nodes) {
      for (schema::Attribute& attribute : *node.mutable_attributes()) {
        if (attribute.has_tensor()) embed(*attribute.mutable_tensor());
        if (attribute.has_sparse_tensor()) embed(*attribute.mutable_sparse_tensor());
        if (attribute.has_graph()) embed(*attribute.mutable_graph());
      }
    }
  }

  void embed(schema::Graph& graph) const {
    for (schema::Tensor& tensor : *graph.mutable_weights()) embed(tensor);
    for (schema::SparseTensor& tensor : *graph.mutable_sparse_weights()) embed(tensor);
    embed(*graph.mutable_nodes());
  }

  ExternalData external_;
  DetachedModel result_;
};

}  // namespace

DetachedModel detach(const ModelSource& source, const ImportOptions& options) {
  schema::Model model;
  parse_message(model, source.bytes, "ONNX model");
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
