// `Op`: an operator with its attributes, as an immutable value that is cheap to copy.
//
// An operator is a plain struct (see `ir/ops/`) with a `kName`, a `fields` list from which printing, parsing and
// comparing follow, an `infer` rule, and, if it is a composite, an `expand` into primitives that is its definition.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "ir/type.h"
#include "temper/tensor.h"

namespace temper {

class Builder;
class Value;
struct Graph;
using GraphRef = std::shared_ptr<const Graph>;
using Types = std::vector<TensorType>;

/// A condition on symbols that could not be proved, and so is tested when they are bound.
struct ShapeCheck {
  Dim must_be_zero;
  std::string message;  ///< Each `{}` stands for the next of `shown`.
  /// Used only in the message: the check does not wait for them to be bound, and shows unbound symbols by name.
  std::vector<Dim> shown;

  /// Throws `kInvalidArgument` unless it holds.
  void enforce(const Bindings& bindings) const;
};

/// What an operator's shape rule sees. A requirement that is provably false throws `kInvalidModel`; one that is
/// undecided becomes a check, so everything after inference may take it as true.
class Inference {
 public:
  Inference(Types inputs, std::vector<ShapeCheck>& checks) : inputs_(std::move(inputs)), checks_(&checks) {}

  const Types& inputs() const { return inputs_; }
  const TensorType& input(int index) const;
  int input_count() const { return count_of(inputs_); }

  void require_inputs(int least, int most) const;
  /// `message` has a `{}` for `a` and one for `b`.
  void require_equal(const Dim& a, const Dim& b, std::string_view message);
  void require_at_most(const Dim& a, const Dim& b, std::string_view message);
  void require(ShapeCheck check);

 private:
  Types inputs_;
  std::vector<ShapeCheck>* checks_;
};

/// An enum field, seen through the names of its values.
struct EnumField {
  std::span<const std::string_view> names;
  std::uint8_t* value;
};

using FieldRef = std::variant<bool*, int*, int64_t*, double*, std::string*, DType*, Dim*, Axes*, Ints*, Shape*, Types*,
                              Tensor*, GraphRef*, EnumField>;
using FieldVisitor = std::function<void(std::string_view name, FieldRef field)>;

class Op {
 public:
  template <class T>
    requires requires { T::kName; }
  Op(T op) : holder_(hold(std::move(op))) {}  // NOLINT(google-explicit-constructor): each operator is an Op.

  /// The operator of that name with default fields, if there is one.
  static std::optional<Op> named(std::string_view name);
  static const std::vector<Op>& all();

  std::string_view name() const { return holder_->name; }
  template <class T>
  bool is() const {
    return name() == T::kName;
  }
  /// Null if this is another operator.
  template <class T>
  const T* as() const {
    return is<T>() ? static_cast<const T*>(holder_->address()) : nullptr;
  }

  Types infer(Inference& inference) const { return holder_->infer(inference); }
  bool is_composite() const { return holder_->is_composite(); }
  /// The result of a composite in simpler operators, which may be composites themselves.
  Value expand(Builder& builder, const std::vector<Value>& inputs) const;

  /// `read` must not write through the references.
  void read_fields(const FieldVisitor& read) const;
  /// A copy whose fields `edit` may change.
  Op with_fields(const FieldVisitor& edit) const;

  /// Compares fields. Tensors are compared by content, and graphs by address.
  bool operator==(const Op& other) const;
  /// Equal operators hash alike.
  std::uint64_t hash() const;

  struct Holder {
    explicit Holder(std::string_view op_name) : name(op_name) {}
    virtual ~Holder() = default;
    virtual const void* address() const = 0;
    virtual std::shared_ptr<Holder> clone() const = 0;
    virtual void visit(const FieldVisitor& visitor) = 0;
    virtual Types infer(Inference& inference) const = 0;
    virtual bool is_composite() const = 0;
    virtual Value expand(Builder& builder, const std::vector<Value>& inputs) const = 0;
    std::string_view name;
  };

 private:
  /// Instantiated once for each operator, in `op_registry.cpp`.
  template <class T>
  static std::shared_ptr<Holder> hold(T op);

  std::shared_ptr<Holder> holder_;
};

}  // namespace temper
