// What the importer of an operator sees: one node, with its operands and attributes. Whatever is missing or of the
// wrong kind throws. Whatever is asked for counts as read; asking whether it is there does not.
#pragma once

#include "import/onnx/item.h"
#include "import/onnx/model.h"
#include "import/onnx/questions.h"
#include "import/onnx/shape_math.h"

namespace temper::onnx {

class Scope;

/// What has been read of a node.
struct Reads {
  std::set<std::string_view> attributes;
  std::set<int> inputs;
};

class Call {
 public:
  Call(const NodeDef& node, Items inputs, int64_t opset, Builder& builder, const Scope& scope, Reads& reads)
      : node_(&node), inputs_(std::move(inputs)), opset_(opset), builder_(&builder), scope_(&scope), reads_(&reads) {}

  const std::string& op() const { return node_->op; }
  const std::string& name() const { return node_->name; }
  /// The version of the node's domain.
  int64_t opset() const { return opset_; }
  /// Differs between nodes, and between the calls of a function or the unrolled trips of a loop.
  int64_t serial_number() const;
  Call with_inputs(Items inputs) const { return {*node_, std::move(inputs), opset_, *builder_, *scope_, *reads_}; }

  int input_count() const { return count_of(inputs_); }
  bool has_input(int index) const { return index < input_count() && inputs_[index]; }
  const Items& items() const { return inputs_; }
  const Item& item(int index) const;
  /// The bytes of a tensor of strings, which `input` refuses.
  Value strings(int index) const;
  const Sequence& sequence(int index) const;
  Value input(int index) const;
  /// Null if it is left out.
  Value optional_input(int index) const { return has_input(index) ? input(index) : Value(); }
  /// `x` plus an input, such as a bias, that may be left out.
  Value plus_input(Value x, int index) const { return has_input(index) ? x + input(index) : x; }
  /// All of them, and at least one.
  Values inputs() const;
  /// For what older opsets have as an attribute and newer ones as an input: whichever is there, or else null.
  Value optional_operand(int index, std::string_view attribute) const;
  Value operand(int index, std::string_view attribute) const;

  int output_count() const { return count_of(node_->outputs); }
  bool wants_output(int index) const { return index < output_count() && !node_->outputs[index].empty(); }

  // Without a fallback, an attribute is required.
  bool has(std::string_view name) const { return node_->attributes.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  int64_t positive(std::string_view name, std::optional<int64_t> fallback = {}) const;
  /// For an attribute that repeats what the operands say: if it is there, it must agree.
  void require_agrees(std::string_view name, const Dim& actual) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  std::string word(std::string_view name, std::optional<std::string> fallback = {}) const;
  /// The attribute, which must be one of `choices`. The first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  int axis(int rank, std::optional<int64_t> fallback) const { return resolve_axis(integer("axis", fallback), rank); }
  DType dtype(std::string_view name, DType fallback) const;
  /// A list that is missing is empty.
  Ints ints(std::string_view name) const;
  Reals reals(std::string_view name) const;
  Names words(std::string_view name) const;
  /// A list of exactly `count`, which are all `fallback` if it is missing.
  Ints ints(std::string_view name, int count, std::optional<int64_t> fallback) const;
  /// A tensor, a number or a list of numbers.
  Tensor tensor(std::string_view name) const;
  const StoredTensor& stored_tensor(std::string_view name) const;
  const TypeDef& type(std::string_view name) const;
  const GraphDef& graph(std::string_view name) const;

  /// Adds a subgraph of this node to `b`, which is the node's builder or one inside it.
  Items import_graph(Builder& b, const GraphDef& graph, const Items& inputs) const;

  // See `questions.h`. A size to ask about must follow from the inputs' shapes, so that a second try asks the same.
  std::optional<bool> answer(Value condition) const;
  bool ask(const Question& question) const;
  /// Which of `choices` the size is. That it is none of them is an error.
  int settle(const Dim& size, const Ranks& choices) const;
  int settle(const Dim& size, int most) const;

 private:
  template <class T>
  const T* find(std::string_view name) const;
  template <class T>
  const T& require(std::string_view name, std::string_view kind) const;

  const NodeDef* node_;
  Items inputs_;
  int64_t opset_;
  Builder* builder_;
  const Scope* scope_;
  Reads* reads_;
};

}  // namespace temper::onnx
