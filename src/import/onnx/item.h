// What a name in an ONNX graph stands for. The IR has only tensors, so sequences and optionals exist only here.
#pragma once

#include "import/onnx/sequence.h"

namespace temper::onnx {

/// A tensor or a sequence. With neither, it is an operand that was left out.
struct Item {
  Item() = default;
  Item(Value value) : tensor(value) {}                    // NOLINT(google-explicit-constructor)
  Item(Sequence values) : sequence(std::move(values)) {}  // NOLINT(google-explicit-constructor)
  explicit operator bool() const { return tensor || sequence; }

  Value tensor;
  std::optional<Sequence> sequence;
  Value present;  ///< A scalar bool, if the item is an optional. An absent one holds a placeholder.
};

using Items = std::vector<Item>;

/// How an item is written as plain tensors, to cross control flow or the engine's interface: the tensor, or a
/// sequence's data and shapes, and then an optional's flag.
struct Layout {
  bool is_optional = false;
  std::optional<ElementType> sequence;

  static Layout of(const Item& item);
  /// One that fits the items of both.
  Layout merged_with(const Layout& other) const;
  Values flatten(Builder& b, const Item& item) const;
  /// Takes its tensors from `next` onwards.
  Item restore(Values::const_iterator& next) const;

  bool operator==(const Layout&) const = default;
};

/// The item as one of `b`'s, which may be inside the builder that made it.
Item local(Builder& b, const Item& item);

/// Whether the items could be the results of the two branches of one `If`.
bool ranks_agree(const Items& first, const Items& second);
/// Adds that `If`. The branches come from `b.subgraph()`, and are spent.
Items join_branches(Builder& b, Value condition, Builder& then_branch, const Items& if_true, Builder& else_branch,
                    const Items& if_false);

/// Makes it an error for `condition` to be other than `expected` when `items` are used.
Items require_condition(Builder& b, Value condition, bool expected, std::string message, Items items);

}  // namespace temper::onnx
