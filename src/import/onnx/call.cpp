#include "import/onnx/call.h"

#include <algorithm>

#include "import/onnx/scope.h"
#include "support/tensors.h"

namespace temper::onnx {

template <class T>
const T* Call::find(std::string_view name) const {
  const auto found = node_->attributes.find(name);
  if (found == node_->attributes.end()) return nullptr;
  reads_->attributes.insert(found->first);
  return std::get_if<T>(&found->second);
}

template <class T>
const T& Call::require(std::string_view name, std::string_view kind) const {
  if (const T* value = find<T>(name)) return *value;
  if (has(name)) fail(Code::kInvalidModel, "attribute {} must be {}", quote(name), kind);
  fail(Code::kInvalidModel, "attribute {} is missing", quote(name));
}

const Item& Call::item(int index) const {
  if (!has_input(index)) fail(Code::kInvalidModel, "input {} is missing", index);
  reads_->inputs.insert(index);
  return inputs_[index];
}

const Sequence& Call::sequence(int index) const {
  const std::optional<Sequence>& sequence = item(index).sequence;
  if (!sequence) fail(Code::kInvalidModel, "input {} is a tensor, but must be a sequence", index);
  return *sequence;
}

Value Call::input(int index) const {
  if (!item(index).tensor) fail(Code::kInvalidModel, "input {} is a sequence, but must be a tensor", index);
  if (item(index).has_strings) fail(Code::kUnsupported, "strings are not supported as input {}", index);
  return item(index).tensor;
}

Value Call::strings(int index) const {
  if (!item(index).has_strings) fail(Code::kInvalidModel, "input {} must be a tensor of strings", index);
  return item(index).tensor;
}

Values Call::inputs() const {
  Values values = {input(0)};
  for (int index = 1; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

Value Call::optional_operand(int index, std::string_view attribute) const {
  return has(attribute) && !has_input(index) ? builder_->constant(tensor(attribute)) : optional_input(index);
}

Value Call::operand(int index, std::string_view attribute) const {
  const Value value = optional_operand(index, attribute);
  if (!value) fail(Code::kInvalidModel, "{} is missing, both as input {} and as an attribute", quote(attribute), index);
  return value;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : require<int64_t>(name, "an integer");
}

int64_t Call::positive(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t value = integer(name, fallback);
  if (value <= 0) fail(Code::kInvalidModel, "attribute {} is {}, but must be positive", quote(name), value);
  return value;
}

void Call::require_agrees(std::string_view name, const Dim& actual) const {
  if (!has(name) || integer(name) == 0) return;  // Some exporters write 0 for "not given".
  builder_->require_equal(integer(name), actual,
                          text("attribute {} is {{}}, but the operands imply {{}}", quote(name)));
}

double Call::real(std::string_view name, std::optional<double> fallback) const {
  if (const auto* whole = find<int64_t>(name)) return static_cast<double>(*whole);
  return fallback && !has(name) ? *fallback : require<double>(name, "a number");
}

std::string Call::word(std::string_view name, std::optional<std::string> fallback) const {
  return fallback && !has(name) ? *fallback : require<std::string>(name, "a string");
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string given = word(name, "");
  const auto* found = given.empty() ? choices.begin() : std::ranges::find(choices, given);
  if (found == choices.end()) {
    fail(Code::kInvalidModel, "attribute {} is {}, but must be one of {}", quote(name), quote(given),
         join(choices, ", "));
  }
  return *found;
}

DType Call::dtype(std::string_view name, DType fallback) const {
  return integer(name, 0) == 0 ? fallback : dtype_of(integer(name));
}

Ints Call::ints(std::string_view name) const {
  if (const auto* single = find<int64_t>(name)) return {*single};
  return has(name) ? require<Ints>(name, "a list of integers") : Ints();
}

Reals Call::reals(std::string_view name) const {
  if (const auto* whole = find<Ints>(name)) return {whole->begin(), whole->end()};
  return has(name) ? require<Reals>(name, "a list of numbers") : Reals();
}

Names Call::words(std::string_view name) const {
  if (const auto* other = find<Ints>(name); other != nullptr && other->empty()) return {};
  return has(name) ? require<Names>(name, "a list of strings") : Names();
}

Ints Call::ints(std::string_view name, int count, std::optional<int64_t> fallback) const {
  Ints values = ints(name);
  if (values.empty() && fallback) values.assign(count, *fallback);
  if (count_of(values) != count) {
    fail(Code::kInvalidModel, "attribute {} is {}, but needs {} values", quote(name), bracketed(values), count);
  }
  return values;
}

Tensor Call::tensor(std::string_view name) const {
  if (const auto* value = find<int64_t>(name)) return tensor_of_ints(DType::kI64, {}, {*value});
  if (const auto* value = find<double>(name)) return tensor_of_doubles(DType::kF32, {}, {*value});
  if (const auto* values = find<Ints>(name)) return tensor_of_ints(DType::kI64, {count_of(*values)}, *values);
  if (const auto* values = find<Reals>(name)) return tensor_of_doubles(DType::kF32, {count_of(*values)}, *values);
  return stored_tensor(name).get();
}

const StoredTensor& Call::stored_tensor(std::string_view name) const { return require<StoredTensor>(name, "a tensor"); }

const TypeDef& Call::type(std::string_view name) const { return require<TypeDef>(name, "a type"); }

const GraphDef& Call::graph(std::string_view name) const {
  return *require<std::shared_ptr<const GraphDef>>(name, "a graph");
}

Items Call::import_graph(Builder& b, const GraphDef& graph, const Items& inputs) const {
  return scope_->import_subgraph(b, graph, inputs);
}

int64_t Call::serial_number() const { return scope_->node_count(); }

std::optional<bool> Call::answer(Value condition) const { return scope_->answers().find(*node_, condition); }

bool Call::ask(const Question& question) const {
  if (const auto known = answer(question.condition)) return *known;
  throw Question(question);
}

int Call::settle(const Dim& size, const Ranks& choices) const {
  const int last = *choices.rbegin();
  for (const int choice : choices) {
    if (choice != last && ask(Question(builder_->equal(builder_->dim(size), choice)))) return choice;
  }
  builder_->require_equal(size, last, "a rank or the length of a list is {}, but at most {} is provided for");
  return last;
}

int Call::settle(const Dim& size, int most) const {
  const Axes choices = axis_range(0, most + 1);
  return settle(size, Ranks(choices.begin(), choices.end()));
}

}  // namespace temper::onnx
