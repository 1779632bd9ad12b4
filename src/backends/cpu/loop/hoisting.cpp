#include <algorithm>

#include "backends/cpu/loop/splitting.h"
#include "backends/cpu/loop/stages.h"
#include "backends/cpu/loop/tiling.h"
#include "loop/axes.h"

namespace temper::cpu {
namespace {

/// Each element of a table is read at least this often.
constexpr double kLeastReuse = 8;
/// Instructions that hoisting must save, times the points of the program.
constexpr double kLeastSaving = 1 << 19;
/// What the divisions and clamps of an index are worth, in instructions.
constexpr int kIrregularIndexCost = 4;

/// The terms of `dim` that are no multiple of an axis' variable.
Dim irregular_part(const Dim& dim) {
  std::vector<Term> terms;
  for (const Term& term : dim.terms()) {
    if (term.factors.size() != 1 || term.factors[0]->kind != Atom::Kind::kSymbol) terms.push_back(term);
  }
  return Dim::from_terms(std::move(terms), 0);
}

/// Gives each such term of a load's address an instruction of its own, which can then be hoisted.
loop::Program with_irregular_offsets_apart(loop::Program program) {
  if (std::ranges::all_of(program.code, [](const loop::Instruction& each) { return irregular_part(each.index) == 0; }))
    return program;
  const auto replace = [](loop::ProgramWriter& writer, const loop::Instruction& load) -> std::optional<loop::Register> {
    const Dim irregular = irregular_part(load.index);
    if (load.kind != loop::Instruction::Kind::kLoad || irregular == 0) return std::nullopt;
    std::optional<loop::Register> extra = load.operands.empty() ? std::nullopt : std::optional(load.operands[0]);
    for (const Term& term : irregular.terms()) {
      const loop::Register offset = writer.index(Dim::from_terms({term}, 0));
      extra = extra ? writer.map(ScalarOp::kAdd, {*extra, offset}) : offset;
    }
    return writer.load(load.buffer, load.index - irregular, load.guards, extra);
  };
  return loop::rewritten(program, loop::frame_of(program), [](const Dim& dim) { return dim; }, replace);
}

class Hoister {
 public:
  explicit Hoister(loop::Program program) : program_(std::move(program)), axes_(all_axes(program_)) {
    for (const loop::Instruction& instruction : program_.code) values_.push_back(describe(instruction));
    std::vector<bool> is_used_by_variant(values_.size());
    for (const loop::Store& store : program_.stores) is_used_by_variant[store.value] = true;
    for (loop::Register i = count_of(values_) - 1; i >= 0; --i) {
      const Invariance& value = values_[i];
      if (value.is_invariant && is_used_by_variant[i] && value.cost >= 3) hoisted_[value.axes].push_back(i);
      if (value.is_invariant) continue;
      for (const loop::Register operand : program_.code[i].operands) is_used_by_variant[operand] = true;
    }
  }

  /// Tables may take as much memory as the largest operand.
  bool pays() const {
    if (has_long_nested_sums(program_)) return false;
    double saved = 0;
    double bytes = 0;
    for (const auto& [axes, registers] : hoisted_) {
      for (const loop::Register each : registers) {
        saved += values_[each].cost - 1;
        bytes += point_count(axes_in(axes)) * static_cast<double>(dtype_size_bytes(program_.code[each].dtype));
      }
    }
    const auto is_as_large = [&](const loop::Buffer& buffer) {
      return static_cast<double>(buffer.span_elements.constant().value_or(0) * dtype_size_bytes(buffer.dtype)) >= bytes;
    };
    return saved * point_count(axes_) >= kLeastSaving &&
           (std::ranges::any_of(program_.inputs, is_as_large) || std::ranges::any_of(program_.outputs, is_as_large));
  }

  std::vector<loop::Program> run(Tables& tables) const {
    std::vector<loop::Program> stages;
    std::map<loop::Register, Tables::Table> known;
    for (const auto& [used, registers] : hoisted_) {
      const std::vector<loop::Axis> axes = axes_in(used);
      std::vector<loop::Store> stores;
      for (const loop::Register each : registers) {
        const Tables::Table& table = known[each] = tables.add(program_.code[each].dtype, axes);
        stores.push_back({table.output, table.index, each});
      }
      const loop::Program stage = loop::with_best_axes(stage_of(program_, tables.frame(axes), std::move(stores), {}));
      std::ranges::move(hoist_invariants(stage, tables), std::back_inserter(stages));
    }
    const loop::Program frame = tables.frame(program_.parallel, program_.reduced);
    stages.push_back(loop::with_best_axes(stage_of(program_, frame, program_.stores, known)));
    return stages;
  }

 private:
  using AxisSet = std::vector<bool>;

  struct Invariance {
    AxisSet axes;  ///< Those that the value depends on.
    bool is_invariant = true;
    double cost = 0;  ///< Roughly, the instructions that it takes.
  };

  Invariance describe(const loop::Instruction& instruction) const {
    using Kind = loop::Instruction::Kind;
    Invariance value{AxisSet(axes_.size()), instruction.kind != Kind::kReduce};
    if (instruction.kind == Kind::kConstant) return value;
    value.cost = irregular_part(instruction.index) == 0 ? 1 : kIrregularIndexCost;
    for (int axis = 0; axis < count_of(axes_); ++axis) {
      const auto varies = [&](const Dim& dim) { return loop::varies_along(dim, {axes_[axis]}); };
      value.axes[axis] = varies(instruction.index) || std::ranges::any_of(instruction.guards, varies) ||
                         std::ranges::any_of(instruction.operands, [&](int each) { return values_[each].axes[axis]; });
    }
    for (const loop::Register operand : instruction.operands) {
      value.is_invariant &= values_[operand].is_invariant;
      value.cost = std::min(value.cost + values_[operand].cost, static_cast<double>(program_.code.size()));
    }
    value.is_invariant &= point_count(axes_in(value.axes)) * kLeastReuse <= point_count(axes_);
    return value;
  }

  /// The last parallel axis, along which vectors usually run, stays last.
  std::vector<loop::Axis> axes_in(const AxisSet& set) const {
    std::vector<loop::Axis> axes;
    const int last = count_of(program_.parallel) - 1;
    for (int axis = 0; axis < count_of(axes_); ++axis) {
      if (set[axis] && axis != last) axes.push_back(axes_[axis]);
    }
    if (last >= 0 && set[last]) axes.push_back(axes_[last]);
    return axes;
  }

  loop::Program program_;
  std::vector<loop::Axis> axes_;
  std::vector<Invariance> values_;
  std::map<AxisSet, std::vector<loop::Register>> hoisted_;
};

}  // namespace

std::vector<loop::Program> hoist_invariants(const loop::Program& program, Tables& tables) {
  const double most_saved = count_of(program.code) + kIrregularIndexCost;
  if (program.parallel.size() + program.reduced.size() < 2 ||
      point_count(all_axes(program)) * most_saved < kLeastSaving)
    return {program};
  const Hoister hoister(with_irregular_offsets_apart(split_divided_axes(program)));
  return hoister.pays() ? hoister.run(tables) : std::vector{program};
}

}  // namespace temper::cpu
