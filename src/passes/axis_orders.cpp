#include "passes/axis_orders.h"

#include <algorithm>

namespace temper {
namespace {

/// Neighbouring axes that a reshape turns into other neighbouring axes with as many elements.
struct AxisGroup {
  Axes from;  ///< Without those of size 1.
  Axes to;    ///< An axis of size 1 stays with the one before it.
};

/// The finest groups, if the sizes can be matched up. Leading axes of size 1 are a group with nothing in `from`.
std::optional<std::vector<AxisGroup>> reshape_groups(const Shape& from, const Shape& to) {
  if (element_count(from) == 0) return std::nullopt;
  std::vector<AxisGroup> groups(1);
  Dim from_count = 1;
  Dim to_count = 1;
  int next_to = 0;
  const auto take_ones = [&] {
    while (next_to < count_of(to) && to[next_to] == 1) groups.back().to.push_back(next_to++);
  };
  take_ones();
  for (int axis = 0; axis < count_of(from); ++axis) {
    if (from[axis] == 1) continue;
    if (from_count == to_count) groups.emplace_back();
    groups.back().from.push_back(axis);
    from_count *= from[axis];
    Dim reached = to_count;
    for (int end = next_to; end < count_of(to) && to_count != from_count; ++end) {
      reached *= to[end];
      if (reached != from_count) continue;
      while (next_to <= end) groups.back().to.push_back(next_to++);
      to_count = reached;
      take_ones();
    }
  }
  if (from_count != to_count || next_to != count_of(to)) return std::nullopt;
  return groups;
}

}  // namespace

bool keeps_memory_order(const Shape& shape, const Axes& order) {
  Axes moved = order;
  std::erase_if(moved, [&](int axis) { return shape[axis] == 1; });
  return std::is_sorted(moved.begin(), moved.end());
}

std::optional<Axes> axes_kept_by_reshape(const Shape& from, const Shape& to) {
  Axes remaining = axis_range(0, count_of(from));
  std::erase_if(remaining, [&](int axis) { return from[axis] == 1; });
  auto next = remaining.begin();
  Axes sources;
  for (const Dim& size : to) {
    if (size != 1 && (next == remaining.end() || from[*next] != size)) return std::nullopt;
    sources.push_back(size == 1 ? -1 : *next++);
  }
  return next == remaining.end() ? std::optional(sources) : std::nullopt;
}

std::optional<Axes> order_after_reshape(const Shape& x, const Axes& order, const Shape& to) {
  std::optional<std::vector<AxisGroup>> groups = reshape_groups(permute(x, order), to);
  if (!groups) return std::nullopt;
  const auto first_source = [&](const AxisGroup& group) { return group.from.empty() ? -1 : order[group.from.front()]; };
  std::sort(groups->begin(), groups->end(),
            [&](const AxisGroup& a, const AxisGroup& b) { return first_source(a) < first_source(b); });
  Axes sources;
  Axes stored;
  for (const AxisGroup& group : *groups) {
    for (const int axis : group.from) sources.push_back(order[axis]);
    stored.insert(stored.end(), group.to.begin(), group.to.end());
  }
  if (!std::is_sorted(sources.begin(), sources.end())) return std::nullopt;
  return inverse_order(stored);
}

std::optional<Shape> shape_in_groups(const Shape& image, const Shape& flat) {
  if (flat.size() != 3 || image.size() < 3 || image[0] != flat[0] || !provably(divisible(image[1], flat[1])))
    return std::nullopt;
  Shape split = image;
  split[1] = floor_div(image[1], flat[1]);
  split.insert(split.begin() + 1, flat[1]);
  return split;
}

}  // namespace temper
