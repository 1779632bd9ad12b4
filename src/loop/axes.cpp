#include "loop/axes.h"

#include <algorithm>
#include <map>

#include "loop/position.h"
#include "loop/program_writer.h"

namespace temper::loop {
namespace {

using AxisGroup = std::vector<Axis> Program::*;
constexpr std::array<AxisGroup, 2> kGroups = {&Program::parallel, &Program::reduced};

constexpr int kMostSplits = 8;
// An innermost axis shorter than a vector register costs more than the division that it saves.
constexpr int64_t kShortestInnerAxis = 8;

// New values for loop variables.
class Substitution {
 public:
  void set(const Dim& variable, Dim value) {
    if (const Atom* symbol = variable.as_symbol()) values_.insert_or_assign(symbol->name, std::move(value));
  }

  Dim operator()(const Dim& dim) const {
    if (dim.is_constant()) return dim;
    return dim.substitute([this](const Atom& symbol) -> std::optional<Dim> {
      const auto found = values_.find(symbol.name);
      return found == values_.end() ? std::nullopt : std::optional(found->second);
    });
  }

 private:
  std::map<std::string, Dim> values_;
};

// The suffixed name is unique, since the new axes replace `from`.
Axis derived_axis(const Axis& from, char suffix, const Dim& extent) {
  return {Dim::index(from.variable.as_symbol()->name + suffix, extent), extent};
}

void for_each_division(const Dim& dim, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : dim.terms()) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind == Atom::Kind::kFloorDiv || atom->kind == Atom::Kind::kMod) visit(*atom);
      for (const Dim& operand : atom->operands) for_each_division(operand, visit);
    }
  }
}

// The divisions of loop variables, once for each time that they are written.
std::vector<const Atom*> divisions_in(const Program& program) {
  std::vector<const Atom*> divisions;
  for_each_address(program, [&](const Dim& address) {
    for_each_division(address, [&](const Atom& division) {
      const Dim& dividend = division.operands[0];
      if (varies_along(dividend, program.parallel) || varies_along(dividend, program.reduced)) {
        divisions.push_back(&division);
      }
    });
  });
  return divisions;
}

bool is_unit(const Axis& axis) { return axis.extent.bounds() == Interval{1, 1}; }

Program without_unit_axes(const Program& program) {
  Program frame = frame_of(program);
  Substitution substitution;
  int dropped = 0;
  for (const AxisGroup group : kGroups) {
    dropped += static_cast<int>(std::erase_if(frame.*group, [&](const Axis& axis) {
      if (is_unit(axis)) substitution.set(axis.variable, 0);
      return is_unit(axis);
    }));
  }
  return dropped == 0 ? program : rewritten(program, std::move(frame), substitution);
}

// The extent of the inner part, if splitting the axis could make the division exact.
std::optional<Dim> split_suggested_by(const Atom& division, const Axis& axis) {
  const std::optional<Linear> linear = linear_in(division.operands[0], axis.variable);
  if (!linear || linear->coefficient == 0) return std::nullopt;
  const Dim& divisor = division.operands[1];
  const Dim inner = floor_div(divisor, linear->coefficient);
  if (inner * linear->coefficient != divisor || inner == 1 || inner == axis.extent) return std::nullopt;
  if (inner.bounds().min < 0 || floor_div(axis.extent, inner) * inner != axis.extent) return std::nullopt;
  return inner;
}

Program with_split_axis(const Program& program, AxisGroup group, int at, const Dim& inner_extent) {
  Program frame = frame_of(program);
  const Axis& whole = (program.*group)[at];
  const Axis outer = derived_axis(whole, 'o', floor_div(whole.extent, inner_extent));
  const Axis inner = derived_axis(whole, 'i', inner_extent);
  (frame.*group)[at] = inner;
  (frame.*group).insert((frame.*group).begin() + at, outer);
  Substitution substitution;
  substitution.set(whole.variable, outer.variable * inner_extent + inner.variable);
  return rewritten(program, std::move(frame), substitution);
}

std::optional<Program> with_fewer_divisions(const Program& program, AxisGroup group, int at) {
  const std::vector<const Atom*> divisions = divisions_in(program);
  const bool is_innermost = at + 1 == count_of(program.*group);
  std::vector<Dim> tried;
  for (const Atom* division : divisions) {
    const std::optional<Dim> inner = split_suggested_by(*division, (program.*group)[at]);
    if (!inner || std::find(tried.begin(), tried.end(), *inner) != tried.end()) continue;
    if (varies_along(*inner, program.parallel) || varies_along(*inner, program.reduced)) continue;
    if (is_innermost && inner->bounds().max < kShortestInnerAxis) continue;
    tried.push_back(*inner);
    Program split = with_split_axis(program, group, at, *inner);
    if (divisions_in(split).size() < divisions.size()) return split;
  }
  return std::nullopt;
}

void split_axes(Program& program, AxisGroup group) {
  int splits = 0;
  for (int at = 0; at < count_of(program.*group) && splits < kMostSplits;) {
    if (std::optional<Program> split = with_fewer_divisions(program, group, at)) {
      program = std::move(*split);
      ++splits;
    } else {
      ++at;
    }
  }
}

// How much is gained by having this axis innermost: accesses that are contiguous along it count for it, and those that
// jump count against it.
int contiguity(const Program& program, const Axis& axis) {
  int score = 0;
  const auto weigh = [&](const Dim& index, int weight, bool is_inner) {
    const std::optional<Linear> linear = linear_in(index, axis.variable);
    if (linear && linear->coefficient == 0) return;
    score += (linear && linear->coefficient == 1 ? weight : -weight) * (is_inner ? 4 : 1);
  };
  for (const Instruction& instruction : program.code) {
    if (instruction.kind == Instruction::Kind::kLoad) weigh(instruction.index, 1, instruction.is_inner);
  }
  for (const Store& store : program.stores) weigh(store.index, 2, store.is_inner);
  return score;
}

void put_contiguous_axis_last(Program& program, AxisGroup group) {
  std::vector<Axis>& axes = program.*group;
  if (axes.size() < 2) return;
  auto best = axes.end() - 1;
  int best_score = std::max(0, contiguity(program, *best));
  for (auto axis = axes.begin(); axis + 1 != axes.end(); ++axis) {
    const int score = contiguity(program, *axis);
    if (score <= best_score) continue;
    best = axis;
    best_score = score;
  }
  std::rotate(best, best + 1, axes.end());
}

// Makes one axis of those at `at` and after it, if every address depends on them only through their joint offset.
bool try_merge(Program& program, AxisGroup group, int at) {
  const Axis outer = (program.*group)[at];
  const Axis inner = (program.*group)[at + 1];
  const Axis merged = derived_axis(inner, 'm', outer.extent * inner.extent);
  Substitution to_merged;
  to_merged.set(outer.variable, 0);
  to_merged.set(inner.variable, merged.variable);
  Substitution back;
  back.set(merged.variable, outer.variable * inner.extent + inner.variable);

  bool is_same = true;
  for_each_address(program, [&](const Dim& address) { is_same = is_same && back(to_merged(address)) == address; });
  if (!is_same) return false;

  Program frame = frame_of(program);
  (frame.*group)[at] = merged;
  (frame.*group).erase((frame.*group).begin() + at + 1);
  program = rewritten(program, std::move(frame), to_merged);
  return true;
}

// Merges what it can among the axes from `first` up to `end`, and returns where those then end.
int merge_axes(Program& program, AxisGroup group, int first, int end) {
  for (int at = end - 2; at >= first; --at) {
    if (try_merge(program, group, at)) --end;
  }
  return end;
}

Program with_final_names(const Program& program) {
  Program frame = frame_of(program);
  Substitution substitution;
  for (const AxisGroup group : kGroups) {
    int number = 0;
    for (Axis& axis : frame.*group) {
      Dim variable = Dim::index(text("@{}{}", group == &Program::parallel ? 'p' : 'r', number++), axis.extent);
      substitution.set(axis.variable, variable);
      axis.variable = std::move(variable);
    }
  }
  return rewritten(program, std::move(frame), substitution);
}

// One axis for several, which get their values by division.
Axis flattened(std::span<const Axis> axes, std::string name, Substitution& substitution) {
  Shape shape;
  for (const Axis& axis : axes) shape.push_back(axis.extent);
  const Dim extent = element_count(shape);
  const Dim variable = Dim::index(std::move(name), extent);
  const Dim offset = extent == 1 ? Dim(0) : variable;
  const Position position = reshaped({{offset}, offset}, {extent}, shape);
  for (int at = 0; at < count_of(axes); ++at) substitution.set(axes[at].variable, position.coordinates[at]);
  return {variable, extent};
}

}  // namespace

Program with_best_axes(Program program) {
  if (program.stores.empty()) {
    program.parallel = {{Dim::index("@p0", 0), 0}};
    program.reduced.clear();
    return program;
  }
  program = without_unit_axes(program);
  for (const AxisGroup group : kGroups) split_axes(program, group);
  for (const AxisGroup group : kGroups) {
    put_contiguous_axis_last(program, group);
    merge_axes(program, group, 0, count_of(program.*group));
  }
  return with_final_names(program);
}

Program with_matrix_axes(const Program& program, int batch_axes) {
  const std::vector<Axis>& all = program.parallel;
  int row_start = batch_axes - static_cast<int>(std::count_if(all.begin(), all.begin() + batch_axes, is_unit));
  const int column_axes = is_unit(all.back()) ? 0 : 1;
  Program plain = without_unit_axes(program);
  if (!plain.stores.empty()) {
    merge_axes(plain, &Program::parallel, row_start, count_of(plain.parallel) - column_axes);
    row_start = merge_axes(plain, &Program::parallel, 0, row_start);
  }

  const std::span<const Axis> axes = plain.parallel;
  Substitution substitution;
  Program frame = frame_of(plain);
  frame.parallel = {flattened(axes.first(row_start), "@p0", substitution),
                    flattened(axes.subspan(row_start, count_of(axes) - column_axes - row_start), "@p1", substitution),
                    flattened(axes.last(column_axes), "@p2", substitution)};
  return rewritten(plain, std::move(frame), substitution);
}

}  // namespace temper::loop
