#include "onnxruntime/graph.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace temper::ort {
namespace {

using Values = std::vector<const OrtValueInfo*>;

Values inputs_of(const OrtNode* node) { return ask_all(api().Node_GetNumInputs, api().Node_GetInputs, node); }
Values outputs_of(const OrtNode* node) { return ask_all(api().Node_GetNumOutputs, api().Node_GetOutputs, node); }

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

int opset_of(const OrtGraph* graph) {
  std::vector<const char*> domains(ask(api().Graph_GetNumOperatorSets, graph));
  std::vector<std::int64_t> versions(domains.size());
  check(api().Graph_GetOperatorSets(graph, domains.data(), versions.data(), domains.size()));
  const auto found = std::ranges::find_if(domains, is_default_domain);
  return found == domains.end() ? Network::kDefaultOpset : static_cast<int>(versions[found - domains.begin()]);
}

std::vector<std::pair<std::string, const OrtGraph*>> bodies_of(const OrtNode* node) {
  std::vector<const OrtGraph*> graphs(ask(api().Node_GetNumSubgraphs, node));
  std::vector<const char*> names(graphs.size());
  if (!graphs.empty()) check(api().Node_GetSubgraphs(node, graphs.data(), graphs.size(), names.data()));
  std::vector<std::pair<std::string, const OrtGraph*>> bodies;
  for (std::size_t index = 0; index < graphs.size(); ++index) bodies.emplace_back(names[index], graphs[index]);
  std::ranges::sort(bodies);
  return bodies;
}

/// Null if it is no tensor, or has no type.
const OrtTensorTypeAndShapeInfo* tensor_info_of(const OrtValueInfo* value) {
  const OrtTypeInfo* type = nullptr;
  const Owned<OrtStatus> failure(api().GetValueInfoTypeInfo(value, &type), api().ReleaseStatus);
  if (failure || type == nullptr || ask(api().GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return nullptr;
  return ask(api().CastTypeInfoToTensorInfo, type);
}

std::optional<Shape> shape_of(const OrtTensorTypeAndShapeInfo* info) {
  const Tensor::Sizes sizes = ask_all(api().GetDimensionsCount, api().GetDimensions, info);
  if (sizes.empty() && !(features().tells_unknown_ranks && api().TensorTypeAndShape_HasShape(info))) return {};
  std::vector<const char*> names(sizes.size(), "");
  if (!sizes.empty()) check(api().GetSymbolicDimensions(info, names.data(), names.size()));
  Shape shape;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    shape.push_back(sizes[axis] >= 0 ? Network::Size(sizes[axis]) : Network::Size(names[axis]));
  return shape;
}

/// A view, or for a packed type a copy with one element in each byte.
Tensor constant_of(const OrtValue* value) {
  const Tensor view = view_of(value);
  if (elements_per_byte(view.dtype()) == 1) return view;
  const Tensor widened = Tensor::empty(view.dtype(), view.shape());
  const auto* const packed = static_cast<const std::uint8_t*>(view.data());
  std::size_t index = 0;
  for (std::uint8_t& code : widened.elements<std::uint8_t>()) {
    code = (packed[index / 2] >> (index % 2 * 4)) & 0xF;
    ++index;
  }
  return widened;
}

Tensor owned_copy(const Tensor& tensor) {
  return tensor.owner() ? tensor : Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.data());
}

template <class T>
std::vector<T> attribute_items(const OrtOpAttr* attribute, OrtOpAttrType type) {
  // Asking for the size fails, by design, unless that is zero.
  std::size_t size_bytes = 0;
  api().ReleaseStatus(api().ReadOpAttr(attribute, type, nullptr, 0, &size_bytes));
  std::vector<T> items(size_bytes / sizeof(T));
  if (size_bytes > 0) check(api().ReadOpAttr(attribute, type, items.data(), size_bytes, &size_bytes));
  return items;
}

/// None for a graph, which is read by other means.
std::optional<Network::Attribute> attribute_value(const OrtOpAttr* attribute) {
  switch (const OrtOpAttrType type = ask(api().OpAttr_GetType, attribute)) {
    case ORT_OP_ATTR_INT:
      return attribute_items<std::int64_t>(attribute, type).at(0);
    case ORT_OP_ATTR_INTS:
      return attribute_items<std::int64_t>(attribute, type);
    case ORT_OP_ATTR_FLOAT:
      return double{attribute_items<float>(attribute, type).at(0)};
    case ORT_OP_ATTR_FLOATS: {
      const std::vector<float> reals = attribute_items<float>(attribute, type);
      return std::vector<double>(reals.begin(), reals.end());
    }
    case ORT_OP_ATTR_STRING: {
      const std::vector<char> letters = attribute_items<char>(attribute, type);
      return std::string(letters.begin(), letters.end());
    }
    case ORT_OP_ATTR_STRINGS: {
      Names words(1);  // A zero ends each.
      for (const char letter : attribute_items<char>(attribute, type))
        letter == '\0' ? void(words.emplace_back()) : words.back().push_back(letter);
      words.pop_back();
      return words;
    }
    case ORT_OP_ATTR_TENSOR: {
      const Owned<OrtValue> value(ask(api().OpAttr_GetTensorAttributeAsOrtValue, attribute), api().ReleaseValue);
      return owned_copy(constant_of(value.get()));
    }
    case ORT_OP_ATTR_GRAPH:
      return std::nullopt;
    default:
      throw Error(ErrorCode::kUnsupported, "it has an attribute of a kind that ONNX Runtime does not show");
  }
}

class GraphReader {
 public:
  /// A body that is read with its node finds the weights of outer graphs there.
  enum class OuterWeights : std::uint8_t { kTake, kLeave };

  GraphReader(const OrtGraph* graph, OuterWeights outer_weights) : outer_weights_(outer_weights) {
    result.opset = opset_of(graph);
    result.inputs = names_of(ask_all(api().Graph_GetNumInputs, api().Graph_GetInputs, graph));
    for (const OrtNode* node : ask_all(api().Graph_GetNumNodes, api().Graph_GetNodes, graph))
      result.nodes.push_back(read_node(node));
    result.outputs = names_of(ask_all(api().Graph_GetNumOutputs, api().Graph_GetOutputs, graph));
  }

  Graph result;

 private:
  Names names_of(const Values& values) {
    Names names;
    for (const OrtValueInfo* value : values) {
      names.emplace_back(value == nullptr ? "" : ask(api().GetValueInfoName, value));
      if (value != nullptr && !result.types.contains(names.back())) read_value(names.back(), value);
    }
    return names;
  }

  void read_value(const std::string& name, const OrtValueInfo* value) {
    ValueType& type = result.types[name];
    const bool is_outer = ask(api().ValueInfo_IsFromOuterScope, value);
    result.reads_outer_values |= is_outer;
    const OrtTensorTypeAndShapeInfo* const info = tensor_info_of(value);
    const std::optional<DType> dtype = info ? dtype_of(ask(api().GetTensorElementType, info)) : std::nullopt;
    if (!dtype) return;
    if (!ask(api().ValueInfo_IsConstantInitializer, value)) {
      if (elements_per_byte(*dtype) == 1) type = {dtype, shape_of(info)};
    } else if (!is_outer || outer_weights_ == OuterWeights::kTake) {
      const OrtValue* const weight = ask(api().ValueInfo_GetInitializerValue, value);
      if (weight != nullptr) result.weights.emplace(name, constant_of(weight));
    }
  }

  Node read_node(const OrtNode* handle) {
    const std::string domain = ask(api().Node_GetDomain, handle);
    Node node{.handle = handle,
              .name = ask(api().Node_GetName, handle),
              .op = (is_default_domain(domain) ? "" : domain + "::") + ask(api().Node_GetOperatorType, handle),
              .inputs = names_of(inputs_of(handle)),
              .captures = names_of(ask_all(api().Node_GetNumImplicitInputs, api().Node_GetImplicitInputs, handle)),
              .outputs = names_of(outputs_of(handle))};
    std::ranges::sort(node.captures);
    while (!node.outputs.empty() && node.outputs.back().empty()) node.outputs.pop_back();
    if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs.back();

    const char* const provider = ask(api().Node_GetEpName, handle);
    if (provider != nullptr && *provider != '\0' && provider != std::string_view(kProviderName)) {
      node.obstacle = std::string(provider) + " has taken it";
    } else if (!Network::supports(node.op)) {
      node.obstacle = "Temper has no such operator";
    } else {
      try {
        read_attributes(node);
      } catch (const Error& error) {
        node.obstacle = error.what();
      }
    }
    return node;
  }

  static void read_attributes(Node& node) {
    for (const OrtOpAttr* attribute : ask_all(api().Node_GetNumAttributes, api().Node_GetAttributes, node.handle))
      if (auto value = attribute_value(attribute))
        node.attributes.emplace(ask(api().OpAttr_GetName, attribute), std::move(*value));
    if (node.attributes.contains("seed")) node.obstacle = "only ONNX Runtime's generator gives the numbers of its seed";
    for (const auto& [name, body] : bodies_of(node.handle))
      node.bodies.emplace_back(GraphReader(body, OuterWeights::kLeave).result).attribute = name;
  }

  OuterWeights outer_weights_;
};

}  // namespace

Names Node::operands() const {
  Names all = inputs;
  std::erase(all, "");
  all.insert(all.end(), captures.begin(), captures.end());
  return all;
}

Graph read_graph(const OrtGraph* graph) { return GraphReader(graph, GraphReader::OuterWeights::kTake).result; }

Graph read_fused_graph(const OrtGraph* graph, const OrtNode* fused) {
  const auto names_of = [](const Values& values) {
    Names names;
    for (const OrtValueInfo* value : values) names.emplace_back(ask(api().GetValueInfoName, value));
    return names;
  };
  Graph result = read_graph(graph);
  result.inputs = names_of(inputs_of(fused));
  result.outputs = names_of(outputs_of(fused));
  return result;
}

std::vector<Graph> read_nested_graphs(const OrtNode* node) {
  std::vector<Graph> graphs;
  for (const auto& [name, body] : bodies_of(node)) graphs.push_back(read_graph(body));
  return graphs;
}

void own_weights(Graph& graph) {
  for (auto& [name, weight] : graph.weights) weight = owned_copy(weight);
  for (Node& node : graph.nodes)
    for (Graph& body : node.bodies) own_weights(body);
}

}  // namespace temper::ort
