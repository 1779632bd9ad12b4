#include "import/onnx/item.h"

#include "import/onnx/shape_math.h"

namespace temper::onnx {

Item Item::of_strings(Value bytes) {
  Item item(bytes);
  item.has_strings = true;
  return item;
}

Item Item::narrowed(Builder& b, int actual) const {
  Item item = *this;
  item.tensor = b.reshape(tensor, sizes_between(tensor.shape(), 0, actual));
  item.rank.reset();
  return item;
}

Layout Layout::of(const Item& item) {
  if (!item) fail(Code::kInvalidModel, "a value that is needed is left out");
  Layout layout{.is_optional = static_cast<bool>(item.present), .has_strings = item.has_strings};
  if (item.sequence) layout.sequence = item.sequence->element_type();
  if (item.tensor) layout.ranks = item.rank ? item.rank->choices : Ranks{item.tensor.rank()};
  return layout;
}

Layout Layout::merged_with(const Layout& other) const {
  if (sequence.has_value() != other.sequence.has_value()) {
    fail(Code::kInvalidModel, "a value is a sequence on one path and a tensor on another");
  }
  if (has_strings != other.has_strings) fail(Code::kInvalidModel, "a value has strings on one path but not on another");
  Layout merged = *this;
  merged.is_optional |= other.is_optional;
  if (sequence) merged.sequence = sequence->merged_with(*other.sequence);
  merged.ranks.insert(other.ranks.begin(), other.ranks.end());
  if (has_strings && merged.has_open_rank()) fail(Code::kUnsupported, "a tensor of strings must have a fixed rank");
  return merged;
}

Values Layout::flatten(Builder& b, const Item& item) const {
  Values values = item.sequence ? item.sequence->pack(b) : Values{item.tensor};
  if (is_optional) values.push_back(item.present ? item.present : b.scalar(1, DType::kBool));
  if (has_open_rank()) {
    values[0] = b.reshape(item.tensor, joined(item.tensor.shape(), Shape(*ranks.rbegin() - item.tensor.rank(), 1)));
    values.push_back(b.full({item.rank ? item.rank->value : item.tensor.rank(), 0}, 0, DType::kU8));
  }
  return values;
}

Item Layout::restore(Values::const_iterator& next) const {
  Item item = sequence ? Item(Sequence(*sequence, next[0], next[1])) : Item(next[0]);
  next += sequence ? 2 : 1;
  item.has_strings = has_strings;
  if (is_optional) item.present = *next++;
  if (has_open_rank()) item.rank = OpenRank{(next++)->dim(0), ranks};
  return item;
}

Item local(Builder& b, const Item& item) {
  Item result = item;  // A sequence is captured piece by piece, as it is used.
  if (item.tensor) result.tensor = b.local(item.tensor);
  if (item.present) result.present = b.local(item.present);
  return result;
}

bool ranks_differ(const Item& first, const Item& second) {
  return first.tensor && second.tensor && !first.rank && !second.rank && first.tensor.rank() != second.tensor.rank();
}

Items join_branches(Builder& b, Value condition, Builder& then_branch, const Items& if_true, Builder& else_branch,
                    const Items& if_false) {
  std::vector<Layout> layouts;
  for (int i = 0; i < count_of(if_true); ++i) {
    const Layout& layout = layouts.emplace_back(Layout::of(if_true[i]).merged_with(Layout::of(if_false[i])));
    for (const Value value : layout.flatten(then_branch, if_true[i])) then_branch.output("", value);
    for (const Value value : layout.flatten(else_branch, if_false[i])) else_branch.output("", value);
  }
  const Values values = b.add_if(condition, then_branch, else_branch);
  auto next = values.begin();
  Items items;
  for (const Layout& layout : layouts) items.push_back(layout.restore(next));
  return items;
}

Items require_condition(Builder& b, Value condition, bool expected, std::string message, Items items) {
  const Dim fault = b.to_dim(condition, {0, 1}) - (expected ? 1 : 0);
  b.require({fault, std::move(message)});
  // A condition that is data is only read, and so only checked, if something depends on it.
  for (Item& item : items) {
    if (item.tensor && !condition.dims()) item.tensor = b.select(b.equal(b.dim(fault), 0), item.tensor, 0);
  }
  return items;
}

}  // namespace temper::onnx
