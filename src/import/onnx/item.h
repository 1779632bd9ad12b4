// What a name in an ONNX graph stands for. The IR has only tensors of numbers with fixed ranks, so sequences,
// optionals, strings and open ranks exist only here.
#pragma once

#include <set>

#include "import/onnx/sequence.h"

namespace temper::onnx {

using Ranks = std::set<int>;

/// The highest rank that is provided for where the model sets no limit.
inline constexpr int kMostOpenRank = 8;

/// A rank that is only known at run time. The tensor has the highest of the choices, with axes of size 1 at its end.
struct OpenRank {
  Dim value;
  Ranks choices;
};

/// A tensor or a sequence. With neither, it is an operand that was left out.
struct Item {
  Item() = default;
  Item(Value value) : tensor(value) {}                    // NOLINT(google-explicit-constructor)
  Item(Sequence values) : sequence(std::move(values)) {}  // NOLINT(google-explicit-constructor)
  static Item of_strings(Value bytes);
  explicit operator bool() const { return tensor || sequence; }
  /// With an open rank settled as `actual`.
  Item narrowed(Builder& b, int actual) const;

  Value tensor;
  std::optional<Sequence> sequence;
  Value present;  ///< A scalar bool, if the item is an optional. An absent one holds a placeholder.
  std::optional<OpenRank> rank;
  bool has_strings = false;  ///< The tensor then has one more axis, for each string's UTF-8 bytes, padded with zeros.
};

using Items = std::vector<Item>;

/// How an item is written as plain tensors, to cross control flow or the engine's interface: the tensor, or a
/// sequence's data and shapes; an optional's flag; and for an open rank an empty tensor of shape [rank, 0].
struct Layout {
  bool is_optional = false;
  std::optional<ElementType> sequence;
  Ranks ranks;
  bool has_strings = false;

  static Layout of(const Item& item);
  bool has_open_rank() const { return ranks.size() > 1; }
  /// One that fits the items of both.
  Layout merged_with(const Layout& other) const;
  Values flatten(Builder& b, const Item& item) const;
  /// Takes its tensors from `next` onwards.
  Item restore(Values::const_iterator& next) const;

  bool operator==(const Layout&) const = default;
};

/// The item as one of `b`'s, which may be inside the builder that made it.
Item local(Builder& b, const Item& item);

/// Whether joining the items would lose ranks that are fixed in both.
bool ranks_differ(const Item& first, const Item& second);
/// Adds an `If`. The branches come from `b.subgraph()`, and are consumed.
Items join_branches(Builder& b, Value condition, Builder& then_branch, const Items& if_true, Builder& else_branch,
                    const Items& if_false);

/// Makes it an error for `condition` to be other than `expected` when `items` are used.
Items require_condition(Builder& b, Value condition, bool expected, std::string message, Items items);

}  // namespace temper::onnx
