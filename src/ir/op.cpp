#include "ir/op.h"

#include <algorithm>
#include <bit>

#include "ir/builder.h"
#include "support/hash.h"
#include "support/tensors.h"

namespace temper {
namespace {

std::vector<FieldRef> fields_of(const Op& op) {
  std::vector<FieldRef> fields;
  op.read_fields([&](std::string_view, FieldRef field) { fields.push_back(field); });
  return fields;
}

bool same_field(const Tensor* a, const Tensor* b) { return identical(*a, *b); }
bool same_field(EnumField a, EnumField b) { return *a.value == *b.value; }
template <class T>
  requires(!std::is_same_v<T, Tensor>)
bool same_field(T* a, T* b) {
  return *a == *b;
}

class FieldHasher {
 public:
  explicit FieldHasher(std::string_view name) : hash_(hash_text(name)) {}
  std::uint64_t result() const { return hash_; }

  void operator()(EnumField field) { add(*field.value); }
  template <class T>
  void operator()(T* field) {
    add(*field);
  }

 private:
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void add(T value) {
    hash_ = hash_bytes(&value, sizeof value, hash_);
  }
  void add(double value) { add(std::bit_cast<std::uint64_t>(value + 0.0)); }
  void add(const std::string& value) { hash_ = hash_text(value, hash_); }
  void add(const GraphRef& graph) { add(graph ? graph->nodes.size() : 0); }
  void add(const TensorType& type) { add(type.shape); }
  void add(const Dim& dim) {
    add(dim.offset());
    for (const Term& term : dim.terms()) add(term.coefficient);
    dim.for_each_symbol([&](const Atom& symbol) { add(symbol.name); });
  }
  // Hashing only a tensor's ends tells weights apart without reading hundreds of megabytes.
  void add(const Tensor& tensor) {
    add(tensor.shape());
    const int64_t sample = std::min<int64_t>(tensor.size_bytes(), 512);
    if (sample == 0) return;
    hash_ = hash_bytes(tensor.data(), sample, hash_);
    hash_ = hash_bytes(static_cast<const char*>(tensor.data()) + tensor.size_bytes() - sample, sample, hash_);
  }
  template <class T>
  void add(const std::vector<T>& items) {
    add(items.size());
    for (const T& item : items) add(item);
  }

  std::uint64_t hash_;
};

template <class Show>
std::string fill_in(const ShapeCheck& check, Show show) {
  std::string result;
  std::string_view rest = check.message;
  for (const Dim& dim : check.shown) {
    const size_t hole = rest.find("{}");
    if (hole == std::string_view::npos) break;
    result += text("{}{}", rest.substr(0, hole), show(dim));
    rest.remove_prefix(hole + 2);
  }
  return result += rest;
}

}  // namespace

void ShapeCheck::enforce(const Bindings& bindings) const {
  if (must_be_zero.evaluate(bindings) == 0) return;
  Error error(Code::kInvalidArgument, fill_in(*this, [&](const Dim& dim) { return dim.substitute(bindings); }));
  SymbolNames names;
  add_symbols(must_be_zero, names);
  std::vector<std::string> values;
  for (const std::string& name : names) values.push_back(text("{} is {}", quote(name), bindings.at(name)));
  if (!values.empty()) error.add_note("the dimension " + join(values, " and "));
  throw Error(std::move(error));
}

const TensorType& Inference::input(int index) const {
  if (index >= input_count()) fail(Code::kInvalidModel, "input {} is missing", index);
  return inputs_[index];
}

void Inference::require_inputs(int least, int most) const {
  if (input_count() < least || input_count() > most)
    fail(Code::kInvalidModel, "there are {} inputs, but there must be {} {}", input_count(),
         least == most           ? "exactly"
         : input_count() < least ? "at least"
                                 : "at most",
         input_count() < least ? least : most);
}

void Inference::require_equal(const Dim& a, const Dim& b, std::string_view message) {
  if (a != b) require({a - b, std::string(message), {a, b}});
}

void Inference::require_at_most(const Dim& a, const Dim& b, std::string_view message) {
  if (!provably(less_equal(a, b))) require({max(a - b, 0), std::string(message), {a, b}});
}

void Inference::require(ShapeCheck check) {
  const Truth holds = equal(check.must_be_zero, 0);
  if (provably_not(holds)) throw Error(Code::kInvalidModel, fill_in(check, [](const Dim& dim) { return dim; }));
  if (!provably(holds)) checks_->push_back(std::move(check));
}

std::optional<Op> Op::named(std::string_view name) {
  for (const Op& op : all())
    if (op.name() == name) return op;
  return std::nullopt;
}

Value Op::expand(Builder& builder, const Values& inputs) const { return holder_->expand(builder, inputs); }

void Op::read_fields(const FieldVisitor& read) const { holder_->visit(read); }

Op Op::with_fields(const FieldVisitor& edit) const {
  Op result = *this;
  result.holder_ = holder_->clone();
  result.holder_->visit(edit);
  return result;
}

bool Op::operator==(const Op& other) const {
  if (holder_ == other.holder_) return true;
  if (name() != other.name()) return false;
  const std::vector<FieldRef> ours = fields_of(*this);
  const std::vector<FieldRef> theirs = fields_of(other);
  return std::equal(ours.begin(), ours.end(), theirs.begin(), [](const FieldRef& a, const FieldRef& b) {
    return std::visit([&](auto field) { return same_field(field, std::get<decltype(field)>(b)); }, a);
  });
}

std::uint64_t Op::hash() const {
  FieldHasher hasher(name());
  read_fields([&](std::string_view, FieldRef field) { std::visit(hasher, field); });
  return hasher.result();
}

}  // namespace temper
