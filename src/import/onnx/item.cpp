#include "import/onnx/item.h"

#include <algorithm>

namespace temper::onnx {

Layout Layout::of(const Item& item) {
  if (!item) fail(Code::kInvalidModel, "a value that is needed is left out");
  return {static_cast<bool>(item.present), item.sequence ? std::optional(item.sequence->element_type()) : std::nullopt};
}

Layout Layout::merged_with(const Layout& other) const {
  if (sequence.has_value() != other.sequence.has_value()) {
    fail(Code::kInvalidModel, "a value is a sequence on one path and a tensor on another");
  }
  return {is_optional || other.is_optional,
          sequence ? std::optional(sequence->merged_with(*other.sequence)) : std::nullopt};
}

Values Layout::flatten(Builder& b, const Item& item) const {
  Values values = item.sequence ? item.sequence->pack(b) : Values{item.tensor};
  if (is_optional) values.push_back(item.present ? item.present : b.scalar(1, DType::kBool));
  return values;
}

Item Layout::restore(Values::const_iterator& next) const {
  Item item = sequence ? Item(Sequence(*sequence, next[0], next[1])) : Item(next[0]);
  next += sequence ? 2 : 1;
  if (is_optional) item.present = *next++;
  return item;
}

Item local(Builder& b, const Item& item) {
  Item result = item;  // A sequence is captured piece by piece, as it is used.
  if (item.tensor) result.tensor = b.local(item.tensor);
  if (item.present) result.present = b.local(item.present);
  return result;
}

bool ranks_agree(const Items& first, const Items& second) {
  return std::ranges::equal(first, second, [](const Item& x, const Item& y) {
    return !x.tensor || !y.tensor || x.tensor.rank() == y.tensor.rank();
  });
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
