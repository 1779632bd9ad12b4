#include "import/onnx/loops.h"

#include <set>

#include "import/onnx/shape_math.h"

namespace temper::onnx {
namespace {

bool is_known_true(Value condition) { return !condition || condition.scalar().value_or(0) != 0; }

/// Nothing if it turns out that the data decides when to stop, or the rank of what is collected.
std::optional<Trip> unroll(Builder& b, int64_t count, const Items& states, const TripBuilder& build_trip) {
  Trip trip{states};
  std::vector<Values> stacks;
  for (int64_t number = 0; number < count; ++number) {
    if (!is_known_true(trip.go_on)) return std::nullopt;
    trip = build_trip(b, b.dim(number), trip.states);
    stacks.resize(trip.collected.size());
    for (int i = 0; i < count_of(stacks); ++i) {
      if (trip.collected[i].rank) return std::nullopt;
      stacks[i].push_back(b.unsqueeze(trip.collected[i].tensor, {0}));
    }
  }
  for (int i = 0; i < count_of(stacks); ++i) trip.collected[i].tensor = b.concat(stacks[i], 0);
  return trip;
}

/// What a collected item of that layout has become. Takes its stacked tensors from `next` onwards.
Item restore_stack(const Layout& layout, Values::const_iterator& next) {
  Item stack(*next++);
  stack.has_strings = layout.has_strings;
  if (!layout.has_open_rank()) return stack;
  // With no iterations, the rank reads as 0.
  stack.rank = OpenRank{max((next++)->dim(1), *layout.ranks.begin()) + 1};
  for (const int rank : layout.ranks) stack.rank->choices.insert(rank + 1);
  return stack;
}

/// The types of a loop's states. They start as those of the first values, and are loosened until every trip fits them.
class StateTypes {
 public:
  explicit StateTypes(Items first) : first_(std::move(first)) {
    for (const Item& item : first_) layouts_.push_back(Layout::of(item));
  }

  Values first_values(Builder& b) const { return flatten(b, first_); }

  Values flatten(Builder& b, const Items& states) const {
    Values values;
    for (int i = 0; i < count_of(layouts_); ++i) {
      for (const Value value : layouts_[i].flatten(b, states[i])) values.push_back(value);
    }
    return values;
  }

  Items restore(const Values& values) const {
    Items states;
    auto next = values.begin();
    for (const Layout& layout : layouts_) states.push_back(layout.restore(next));
    return states;
  }

  Values add_inputs(Builder& body, const Values& first) const {
    Values inputs;
    for (int i = 0; i < count_of(first); ++i) {
      TensorType type = first[i].type();
      for (int axis = 0; axis < type.rank(); ++axis) {
        if (varying_.contains({i, axis})) type.shape[axis] = body.fresh_symbol();
      }
      inputs.push_back(body.input("", type));
    }
    return inputs;
  }

  /// Returns whether anything had to change.
  bool loosen_kinds(const Items& next) {
    bool has_changed = false;
    for (int i = 0; i < count_of(layouts_); ++i) {
      const Layout merged = layouts_[i].merged_with(Layout::of(next[i]));
      if (count_of(merged.ranks) > kMostOpenRank + 1) fail(Code::kUnsupported, "the rank of a state keeps growing");
      has_changed |= std::exchange(layouts_[i], merged) != merged;
    }
    if (has_changed) varying_.clear();
    return has_changed;
  }

  bool loosen_sizes(const Values& inputs, const Values& next) {
    bool has_changed = false;
    for (int i = 0; i < count_of(inputs); ++i) {
      for (int axis = 0; axis < next[i].rank(); ++axis) {
        if (next[i].dim(axis) != inputs[i].dim(axis)) has_changed |= varying_.insert({i, axis}).second;
      }
    }
    return has_changed;
  }

 private:
  Items first_;
  std::vector<Layout> layouts_;
  std::set<std::pair<int, int>> varying_;  // Tensor and axis.
};

/// Nothing if `types` had to be loosened.
std::optional<Trip> try_loop(Builder& b, const LoopLimits& limits, StateTypes& types, const TripBuilder& build_trip) {
  const Values first = types.first_values(b);
  const auto body = b.subgraph();
  const Value number = body->input("", {DType::kI64, {}});
  const Values inputs = types.add_inputs(*body, first);
  const Trip trip = build_trip(*body, number, types.restore(inputs));
  if (types.loosen_kinds(trip.states)) return std::nullopt;
  const Values next = types.flatten(*body, trip.states);
  if (types.loosen_sizes(inputs, next)) return std::nullopt;

  const Value yes = b.scalar(1, DType::kBool);
  body->output("", trip.go_on ? body->reshape(trip.go_on, {}) : yes);
  for (const Value value : next) body->output("", value);
  std::vector<Layout> collected;
  for (const Item& item : trip.collected) {
    Layout& layout = collected.emplace_back(Layout::of(item));
    layout.is_optional = false;
    for (const Value value : layout.flatten(*body, item)) body->output("", value);
  }
  const bool runs_to_the_end = limits.max_trips && is_known_true(limits.condition) && is_known_true(trip.go_on);
  const Values results = b.add_loop(limits.max_trips ? limits.max_trips : b.dim(Interval::kHighest),
                                    limits.condition ? limits.condition : yes, first, *body);
  Trip last{types.restore(results)};
  auto stacks = results.begin() + count_of(first);
  for (const Layout& layout : collected) {
    Value& stack = last.collected.emplace_back(restore_stack(layout, stacks)).tensor;
    if (const auto count = runs_to_the_end ? limits.max_trips.dims() : std::nullopt) {
      stack =
          b.reshape(stack, joined({at_least_zero(b, count->front())}, sizes_between(stack.shape(), 1, stack.rank())));
    }
  }
  return last;
}

}  // namespace

Trip build_loop(Builder& b, const LoopLimits& limits, Items states, const TripBuilder& build_trip) {
  const double count = limits.max_trips ? limits.max_trips.scalar().value_or(0) : 0;
  if (count >= 1 && count <= limits.unroll_up_to && is_known_true(limits.condition)) {
    if (auto trip = unroll(b, static_cast<int64_t>(count), states, build_trip)) return *trip;
  }
  StateTypes types(std::move(states));
  while (true) {  // This ends, since types can be loosened only finitely often.
    if (auto trip = try_loop(b, limits, types, build_trip)) return *trip;
  }
}

}  // namespace temper::onnx
