// An ONNX file as plain values, so that only `parse.cpp` sees Protocol Buffers.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "import/input_shapes.h"
#include "import/onnx/storage.h"

namespace temper::onnx {

struct EmbeddedModel;
struct GraphDef;
using Names = std::vector<std::string>;
using Reals = std::vector<double>;

/// A tensor or a sequence of tensors, either of which may be optional.
struct TypeDef {
  int element_code = 0;  ///< Zero if the type is missing, or is of another kind.
  DeclaredShape shape;
  bool is_sequence = false;
  bool is_optional = false;
};

struct PortDef {
  std::string name;
  TypeDef type;
};

/// In a function's body: the attribute of that name of the calling node.
struct AttributeReference {
  std::string name;
};

/// Every empty list is an empty `Ints`.
using Attribute = std::variant<Ints, Reals, Names, int64_t, double, std::string, StoredTensor, TypeDef,
                               std::shared_ptr<const GraphDef>, AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct NodeDef {
  std::string name;    ///< That of its first output, if it has none of its own.
  std::string domain;  ///< Empty for `ai.onnx`.
  std::string op;
  std::string overload;
  Names inputs;  ///< An empty name is an operand left out.
  Names outputs;
  Attributes attributes;
  std::map<std::string, std::string> corrections;  ///< The user's, by field.
  std::shared_ptr<const EmbeddedModel> embedded;   ///< Only in a `Network`: the node stands for a whole model.
};

/// On a node that a `Network` took from a model: the version of its domain there. ONNX leaves such names to tools.
inline constexpr const char* kOpsetAttribute = "__temper_opset";

struct GraphDef {
  std::vector<NodeDef> nodes;
  std::map<std::string, StoredTensor> weights;
  std::vector<PortDef> inputs;  ///< Without those that name a weight.
  std::vector<PortDef> outputs;
};

/// Versions by domain.
using Opsets = std::map<std::string, int64_t, std::less<>>;

struct FunctionDef {
  GraphDef body;
  Opsets opsets;
  Attributes defaults;
  Names attribute_names;  ///< Those that it declares without a default.
};

/// Domain, name and overload.
using FunctionKey = std::tuple<std::string, std::string, std::string>;

struct ModelDef {
  GraphDef graph;
  Opsets opsets;
  std::map<FunctionKey, FunctionDef> functions;
  std::map<std::string, std::string> metadata;
};

ModelDef parse_model(std::string_view bytes, const ExternalData& external);

}  // namespace temper::onnx
