#include "plan/size_search.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "loop/domain.h"

namespace temper {
namespace {

constexpr int64_t kLargestGuess = 1 << 22;
/// A divisibility condition is met by trying this many neighbours of a guess.
constexpr int64_t kMostNeighbours = 1024;
/// The search's limit, which takes about 0.1 s. Real models need a few thousand evaluations.
constexpr int kMostEvaluations = 300'000;
/// Timing a window at one position would say little about the lengths that it will meet.
constexpr int64_t kAmplePositions = 16;

struct Condition {
  Dim dim;
  Interval allowed;

  /// Which side of `allowed` the value is on, or 0. An overflow counts as too much.
  int side(const Bindings& sizes) const {
    try {
      const int64_t value = dim.evaluate(sizes);
      return value < allowed.min ? -1 : static_cast<int>(value > allowed.max);
    } catch (const Error&) {
      return 1;
    }
  }
  bool operator<(const Condition& other) const {
    const std::strong_ordering order = dim.compare_form(other.dim);
    return std::is_neq(order) ? std::is_lt(order)
                              : std::pair(allowed.min, allowed.max) < std::pair(other.allowed.min, other.allowed.max);
  }
};
using Conditions = std::vector<Condition>;

bool all_hold(const Conditions& conditions, const Bindings& sizes) {
  return std::ranges::all_of(conditions, [&](const Condition& condition) { return condition.side(sizes) == 0; });
}

/// What a graph asks of its symbols. The checks of subgraphs do not count, since a branch may be for other sizes.
class Requirements {
 public:
  Requirements(const Graph& graph, const Bindings& sizes) : sizes_(sizes) {
    for (const ShapeCheck& check : graph.checks) add(checks, {check.must_be_zero, {0, 0}});
    add_sizes(graph);
    for (const TensorType& type : graph.output_types()) add(not_empty, type.shape, 1);
  }

  Conditions checks;
  Conditions not_negative;
  Conditions not_empty;
  std::map<std::string, Interval> bounds;  ///< Of their symbols.

 private:
  void add(Conditions& conditions, const Condition& condition) {
    const Interval range = condition.dim.bounds();
    if (condition.dim.is_constant() || (range.min >= condition.allowed.min && range.max <= condition.allowed.max) ||
        !seen_.insert(condition).second) {
      return;
    }
    bool is_decided = true;
    condition.dim.for_each_symbol([&](const Atom& symbol) {
      is_decided &= sizes_.contains(symbol.name);
      if (is_decided) bounds.emplace(symbol.name, symbol.bounds);
    });
    if (is_decided) conditions.push_back(condition);
  }

  void add(Conditions& conditions, const Shape& shape, int64_t least) {
    for (const Dim& size : shape) add(conditions, {size, {.min = least}});
  }

  void add_sizes(const Graph& graph) {
    for (const ValueInfo& value : graph.values) add(not_negative, value.type.shape, 0);
    for (const Node& node : graph.nodes) {
      if (loop::is_gemm(node.op)) add(not_empty, graph.type(node.outputs[0]).shape, 1);
      node.op.read_fields([&](std::string_view, FieldRef field) {
        if (auto* const* subgraph = std::get_if<GraphRef*>(&field)) add_sizes(***subgraph);
      });
    }
  }

  const Bindings& sizes_;
  std::set<Condition> seen_;
};

/// Meets conditions one at a time, never at the cost of an earlier one, and passes over those that it cannot meet.
class SizeSearch {
 public:
  SizeSearch(Bindings sizes, std::map<std::string, Interval> movable)
      : sizes_(std::move(sizes)), movable_(std::move(movable)) {}

  Bindings run(std::initializer_list<const Conditions*> lists) && {
    for (const Conditions* conditions : lists)
      for (const Condition& condition : *conditions)
        if (condition.side(sizes_) == 0 || try_meet(condition)) met_.push_back(condition);
    return std::move(sizes_);
  }

 private:
  /// Symbols that have one value, and keep having one.
  using Names = std::vector<std::string>;

  /// The sets of symbols to try changing, in order: the condition's equal sizes together, so that an image stays
  /// square; then each alone; then each with every symbol that equals it.
  std::vector<Names> ways_to_move(const Condition& condition) const {
    std::map<int64_t, Names> mentioned;
    std::map<int64_t, Names> all;
    std::vector<Names> ways;
    for (const auto& [name, range] : movable_) {
      all[sizes_.at(name)].push_back(name);
      if (!condition.dim.depends_on(name)) continue;
      mentioned[sizes_.at(name)].push_back(name);
      ways.push_back({name});
    }
    for (const auto& [value, names] : mentioned) {
      if (names.size() > 1) ways.insert(ways.begin(), names);
      if (all[value] != names) ways.push_back(all[value]);
    }
    return ways;
  }

  bool try_meet(const Condition& condition) {
    const std::vector<Names> ways = ways_to_move(condition);
    for (const int direction : {1, -1}) {
      for (const Names& names : ways) {
        const int64_t start = sizes_.at(names.front());
        if (try_move(condition, names, start, direction)) return true;
        set(names, start);
      }
    }
    return false;
  }

  void set(const Names& names, int64_t value) {
    for (const std::string& name : names) sizes_[name] = value;
  }

  bool try_move(const Condition& condition, const Names& names, int64_t start, int direction) {
    Interval range{1, kLargestGuess};
    for (const std::string& name : names)
      range = {std::max(range.min, movable_.at(name).min), std::min(range.max, movable_.at(name).max)};
    if (range.min > range.max || start < 0 || start > kLargestGuess) return false;
    const auto side_at = [&](int64_t value) {
      set(names, value);
      --evaluations_left_;
      return condition.side(sizes_);
    };
    const auto fits = [&](int64_t value) {
      if (evaluations_left_ <= 0 || value < range.min || value > range.max || side_at(value) != 0) return false;
      evaluations_left_ -= count_of(met_);
      return all_hold(met_, sizes_);
    };

    // Doubles or halves the size, and bisects if that jumps over what is allowed.
    const int first_side = side_at(start);
    for (int64_t near = start, far = 0;; near = far) {
      far = std::clamp(direction > 0 ? 2 * near : near / 2, range.min, range.max);
      if ((far - near) * direction <= 0) break;
      if (fits(far)) return true;
      if (side_at(far) != -first_side) continue;
      while (std::abs(far - near) > 1) {
        const int64_t middle = std::midpoint(near, far);
        (side_at(middle) == first_side ? near : far) = middle;
      }
      if (fits(far)) return true;
      break;
    }
    for (int64_t step = 1; step <= kMostNeighbours; ++step)
      if (fits(start + direction * step)) return true;
    return false;
  }

  Bindings sizes_;
  std::map<std::string, Interval> movable_;
  Conditions met_;
  int evaluations_left_ = kMostEvaluations;
};

}  // namespace

Bindings fit_sizes_to_graph(const Graph& graph, const Bindings& sizes, const Bindings& given) {
  const Requirements needs(graph, sizes);
  std::map<std::string, Interval> guessed = needs.bounds;
  std::erase_if(guessed, [&](const auto& symbol) { return given.contains(symbol.first); });
  Conditions ample;
  for (const Condition& condition : needs.not_empty)
    if (condition.side(sizes) != 0) ample.push_back({condition.dim, {.min = kAmplePositions}});

  Bindings found = SizeSearch(sizes, guessed).run({&ample, &needs.not_empty, &needs.not_negative, &needs.checks});
  if (!all_hold(needs.checks, found))
    found = SizeSearch(sizes, guessed).run({&needs.checks, &needs.not_negative, &needs.not_empty});
  if (all_hold(needs.not_negative, found) || all_hold(needs.checks, found)) return found;
  return SizeSearch(found, needs.bounds).run({&needs.not_negative, &needs.checks, &needs.not_empty});
}

}  // namespace temper
