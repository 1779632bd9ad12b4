#include "loop/position.h"

#include <algorithm>
#include <cmath>

namespace temper::loop {
namespace {

constexpr int kMostSymbolsInPosition = 96;
constexpr int64_t kTypicalSize = 64;

// The axes from `first` up to, but not including, `end`.
struct Run {
  int first = 0;
  int end = 0;

  bool is_empty() const { return first == end; }
  template <class T>
  std::vector<T> of(const std::vector<T>& items) const {
    return {items.begin() + first, items.begin() + end};
  }
};

// Runs of axes of two shapes that hold the same number of elements.
struct MatchedRuns {
  Run from;
  Run to;
};

// The shortest runs at the end of `rest` that provably match, or else all of it.
MatchedRuns last_matching_runs(const Shape& from, const Shape& to, const MatchedRuns& rest) {
  MatchedRuns runs{{rest.from.end - 1, rest.from.end}, {rest.to.end - 1, rest.to.end}};
  Dim from_count = from[runs.from.first];
  Dim to_count = to[runs.to.first];
  while (from_count != to_count) {
    if (runs.from.first == 0 && runs.to.first == 0) break;
    const bool is_from_behind = provably(divisible(to_count, from_count)) || provably(less(from_count, to_count));
    if (runs.to.first == 0 || (runs.from.first > 0 && is_from_behind)) {
      from_count *= from[--runs.from.first];
    } else {
      to_count *= to[--runs.to.first];
    }
  }
  const bool leaves_one_side = runs.from.first == 0 || runs.to.first == 0;
  return leaves_one_side ? rest : runs;
}

void unflatten(const Dim& offset, const Shape& shape, Run run, std::vector<Dim>& coordinates) {
  Dim stride = 1;
  for (int axis = run.end - 1; axis >= run.first; --axis) {
    const Dim steps = floor_div(offset, stride);
    coordinates[axis] = axis == run.first ? steps : floor_mod(steps, shape[axis]);
    stride *= shape[axis];
  }
}

// For shapes that have no axis of size 1 and none of size 0.
std::vector<Dim> reshaped_coordinates(const Position& position, const Shape& from, const Shape& to) {
  std::vector<Dim> coordinates(to.size());
  MatchedRuns rest{{0, count_of(from)}, {0, count_of(to)}};
  while (!rest.from.is_empty() && !rest.to.is_empty()) {
    const MatchedRuns runs = last_matching_runs(from, to, rest);
    const bool is_everything = runs.from.first == 0 && runs.from.end == count_of(from);
    const Dim offset =
        is_everything ? position.offset : dot(runs.from.of(position.coordinates), dense_strides(runs.from.of(from)));
    unflatten(offset, to, runs.to, coordinates);
    rest.from.end = runs.from.first;
    rest.to.end = runs.to.first;
  }
  return coordinates;
}

double typical_value(const Dim& dim);

double typical_value(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) {
    return static_cast<double>(std::max(atom.bounds.min, std::min(kTypicalSize, atom.bounds.max)));
  }
  const double first = typical_value(atom.operands.front());
  const double last = typical_value(atom.operands.back());
  if (atom.kind == Atom::Kind::kFloorDiv) return last == 0 ? 0 : std::floor(first / last);
  if (atom.kind == Atom::Kind::kMod) return last == 0 ? first : first - last * std::floor(first / last);
  return atom.kind == Atom::Kind::kMin ? std::min(first, last) : std::max(first, last);
}

double typical_value(const Dim& dim) {
  auto sum = static_cast<double>(dim.offset());
  for (const Term& term : dim.terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (const AtomRef& factor : term.factors) product *= typical_value(*factor);
    sum += product;
  }
  return sum;
}

}  // namespace

std::vector<Dim> variables_over(const Shape& shape, std::string_view stem) {
  std::vector<Dim> variables;
  variables.reserve(shape.size());
  for (const Dim& size : shape) {
    const bool is_trivial = size == 1 || size == 0;
    variables.push_back(is_trivial ? Dim(0) : Dim::index(text("@{}{}", stem, variables.size()), size));
  }
  return variables;
}

Dim dot(const std::vector<Dim>& coordinates, const Shape& strides) {
  Dim sum;
  for (int axis = 0; axis < count_of(strides); ++axis) sum += coordinates[axis] * strides[axis];
  return sum;
}

Position position_in(const Shape& shape, std::vector<Dim> coordinates) {
  Dim offset = dot(coordinates, dense_strides(shape));
  return {std::move(coordinates), std::move(offset)};
}

Position reshaped(const Position& position, const Shape& from, const Shape& to) {
  if (from == to) return position;
  Position result{std::vector<Dim>(to.size()), position.offset};
  if (is_known_empty(from) || is_known_empty(to)) return result;

  Position source{{}, position.offset};
  for (int axis = 0; axis < count_of(from); ++axis) {
    if (from[axis] != 1) source.coordinates.push_back(position.coordinates[axis]);
  }
  const std::vector<Dim> coordinates = reshaped_coordinates(source, squeezed(from), squeezed(to));
  auto next = coordinates.begin();
  for (int axis = 0; axis < count_of(to); ++axis) {
    if (to[axis] != 1) result.coordinates[axis] = *next++;
  }
  return result;
}

Position unbroadcast(const Position& position, const Shape& result, const Shape& operand) {
  if (operand == result) return position;
  std::vector<Dim> coordinates;
  coordinates.reserve(operand.size());
  for (int axis = 0; axis < count_of(operand); ++axis) {
    coordinates.push_back(operand[axis] == 1 ? Dim(0) : position.coordinates[axis]);
  }
  return position_in(operand, std::move(coordinates));
}

Shape squeezed(const Shape& shape) {
  Shape result = shape;
  std::erase(result, Dim(1));
  return result;
}

bool is_known_empty(const Shape& shape) {
  return std::any_of(shape.begin(), shape.end(), [](const Dim& size) { return size.bounds().max <= 0; });
}

bool is_intricate(const Position& position) {
  int symbols = 0;
  for (const Dim& coordinate : position.coordinates) coordinate.for_each_symbol([&](const Atom&) { ++symbols; });
  return symbols > kMostSymbolsInPosition + count_of(position.coordinates);
}

double typical_count(const Shape& shape) {
  double count = 1;
  for (const Dim& size : shape) count *= std::max(1.0, typical_value(size));
  return count;
}

}  // namespace temper::loop
