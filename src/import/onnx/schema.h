// The part of ONNX's file format that inference needs. Only the field numbers and types are the format's.
//
// A field that a file lacks reads as empty or zero, and one that is empty or zero is not written, unless its type can
// tell the two apart.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace temper::onnx::schema {

struct Message {
  std::string unknown_fields;  ///< As the file has them, to be written again.
};

/// A message inside another, which may lack it.
template <class T>
class Child {
 public:
  explicit operator bool() const { return message_ != nullptr; }
  const T& operator*() const {
    static const T kEmpty;
    return message_ ? *message_ : kEmpty;
  }
  const T* operator->() const { return &**this; }
  /// Adds it if it is absent.
  T& edit() { return *(message_ ? message_ : message_ = std::make_unique<T>()); }

 private:
  std::unique_ptr<T> message_;
};

/// Numbers that are written as one field. Any list of numbers is read in either form.
template <class T>
struct Packed : std::vector<T> {};

struct Entry : Message {
  std::string key;
  std::string value;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.key);
    visit(2, self.value);
  }
};

struct Tensor : Message {
  std::vector<std::int64_t> sizes;
  std::int32_t element_type = 0;
  Packed<float> floats;
  Packed<std::int32_t> small_ints;
  std::vector<std::string> strings;
  Packed<std::int64_t> ints;
  std::string name;
  std::string raw;
  Packed<double> doubles;
  Packed<std::uint64_t> unsigned_ints;
  std::vector<Entry> external;
  std::int32_t is_external = 0;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.sizes);
    visit(2, self.element_type);
    visit(4, self.floats);
    visit(5, self.small_ints);
    visit(6, self.strings);
    visit(7, self.ints);
    visit(8, self.name);
    visit(9, self.raw);
    visit(10, self.doubles);
    visit(11, self.unsigned_ints);
    visit(13, self.external);
    visit(14, self.is_external);
  }
};

struct SparseTensor : Message {
  Child<Tensor> values;
  Child<Tensor> indices;
  std::vector<std::int64_t> sizes;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.values);
    visit(2, self.indices);
    visit(3, self.sizes);
  }
};

struct Dimension : Message {
  std::optional<std::int64_t> size;
  std::string name;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.size);
    visit(2, self.name);
  }
};

struct Shape : Message {
  std::vector<Dimension> dimensions;

  static void fields(auto& self, auto&& visit) { visit(1, self.dimensions); }
};

struct TypeOfTensor : Message {
  std::int32_t element_type = 0;
  Child<Shape> shape;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.element_type);
    visit(2, self.shape);
  }
};

struct Type;

struct Wrapper : Message {
  Child<Type> inner;

  static void fields(auto& self, auto&& visit) { visit(1, self.inner); }
};

struct Type : Message {
  Child<TypeOfTensor> tensor;
  Child<Wrapper> sequence;
  Child<Wrapper> maybe;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.tensor);
    visit(4, self.sequence);
    visit(9, self.maybe);
  }
};

struct Port : Message {
  std::string name;
  Child<Type> type;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.name);
    visit(2, self.type);
  }
};

struct Graph;

struct Attribute : Message {
  std::string name;
  std::optional<float> real;
  std::optional<std::int64_t> integer;
  std::optional<std::string> word;
  Child<Tensor> tensor;
  Child<Graph> graph;
  std::vector<float> reals;
  std::vector<std::int64_t> integers;
  std::vector<std::string> words;
  Child<Type> type;
  std::int32_t kind = 0;
  std::string reference;
  Child<SparseTensor> sparse_tensor;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.name);
    visit(2, self.real);
    visit(3, self.integer);
    visit(4, self.word);
    visit(5, self.tensor);
    visit(6, self.graph);
    visit(7, self.reals);
    visit(8, self.integers);
    visit(9, self.words);
    visit(14, self.type);
    visit(20, self.kind);
    visit(21, self.reference);
    visit(22, self.sparse_tensor);
  }
};

struct Node : Message {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string name;
  std::string op;
  std::vector<Attribute> attributes;
  std::string domain;
  std::string overload;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.inputs);
    visit(2, self.outputs);
    visit(3, self.name);
    visit(4, self.op);
    visit(5, self.attributes);
    visit(7, self.domain);
    visit(8, self.overload);
  }
};

struct Graph : Message {
  std::vector<Node> nodes;
  std::string name;
  std::vector<Tensor> weights;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<SparseTensor> sparse_weights;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.nodes);
    visit(2, self.name);
    visit(5, self.weights);
    visit(11, self.inputs);
    visit(12, self.outputs);
    visit(15, self.sparse_weights);
  }
};

struct Opset : Message {
  std::string domain;
  std::int64_t version = 0;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.domain);
    visit(2, self.version);
  }
};

struct Function : Message {
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> attribute_names;
  std::vector<Node> nodes;
  std::vector<Opset> opsets;
  std::string domain;
  std::vector<Attribute> defaults;
  std::string overload;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.name);
    visit(4, self.inputs);
    visit(5, self.outputs);
    visit(6, self.attribute_names);
    visit(7, self.nodes);
    visit(9, self.opsets);
    visit(10, self.domain);
    visit(11, self.defaults);
    visit(13, self.overload);
  }
};

struct Model : Message {
  std::int64_t format_version = 0;
  Child<Graph> graph;
  std::vector<Opset> opsets;
  std::vector<Entry> metadata;
  std::vector<Function> functions;

  static void fields(auto& self, auto&& visit) {
    visit(1, self.format_version);
    visit(7, self.graph);
    visit(8, self.opsets);
    visit(14, self.metadata);
    visit(25, self.functions);
  }
};

// They throw if the bytes are not a message.
Model decode_model(std::string_view bytes);
Tensor decode_tensor(std::string_view bytes);

std::int64_t encoded_size_bytes(const Model& model);
std::string encode(const Model& model);
std::string encode(const Tensor& tensor);

}  // namespace temper::onnx::schema
