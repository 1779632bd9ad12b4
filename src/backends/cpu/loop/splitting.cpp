#include "backends/cpu/loop/splitting.h"

#include <set>

#include "backends/cpu/loop/tiling.h"
#include "loop/program_writer.h"

namespace temper::cpu {
namespace {

/// The positions inside the axis at which a guard that depends on nothing else starts or stops holding.
std::set<int64_t> find_cuts(const loop::Program& program, const loop::Axis& axis) {
  std::set<int64_t> cuts;
  for (const loop::Instruction& instruction : program.code) {
    for (const Dim& guard : instruction.guards) {
      if (guard.terms().size() != 1 || guard.terms()[0].factors.size() != 1) continue;
      if (Dim::from_atom(guard.terms()[0].factors[0]) != axis.variable) continue;
      const int64_t slope = guard.terms()[0].coefficient;
      const int64_t cut = slope > 0 ? -floor_div(guard.offset(), slope) : floor_div(guard.offset(), -slope) + 1;
      if (cut > 0 && cut < axis.extent.value()) cuts.insert(cut);
    }
  }
  return cuts;
}

loop::Program stretch_of(const loop::Program& program, int position, int64_t begin, int64_t end) {
  const std::string& name = program.parallel[position].variable.as_symbol()->name;
  loop::Program frame = loop::frame_of(program);
  frame.parallel[position] = {Dim::index(name, end - begin), end - begin};
  const Dim moved = frame.parallel[position].variable + begin;
  return loop::rewritten(program, std::move(frame), [&](const Dim& dim) {
    return dim.substitute(
        [&](const Atom& symbol) { return symbol.name == name ? std::optional(moved) : std::nullopt; });
  });
}

/// A constant that divides the axis' extent, and by which `dim` divides a sum that has the axis' variable as a term.
std::optional<int64_t> find_divisor(const Dim& dim, const loop::Axis& axis) {
  for (const Term& term : dim.terms()) {
    for (const AtomRef& atom : term.factors) {
      const bool divides = atom->kind == Atom::Kind::kFloorDiv || atom->kind == Atom::Kind::kMod;
      if (divides && atom->operands[0] == axis.variable) {
        const int64_t divisor = atom->operands[1].constant().value_or(0);
        if (divisor > 1 && divisor < axis.extent.value() && axis.extent.value() % divisor == 0) return divisor;
      }
      for (const Dim& operand : atom->operands) {
        if (const std::optional<int64_t> divisor = find_divisor(operand, axis)) return divisor;
      }
    }
  }
  return std::nullopt;
}

std::vector<Dim*> all_addresses(loop::Program& program) {
  std::vector<Dim*> addresses;
  for (loop::Instruction& instruction : program.code) {
    addresses.push_back(&instruction.index);
    for (Dim& guard : instruction.guards) addresses.push_back(&guard);
  }
  for (loop::Store& store : program.stores) addresses.push_back(&store.index);
  return addresses;
}

/// Whether the axis only repeats each element of some loads a few times, as nearest upsampling does. Vectors had better
/// run along all of it, and shuffle what they load.
bool only_repeats(const loop::Axis& axis, int64_t divisor, const std::vector<Dim*>& addresses) {
  constexpr int64_t kShortestVector = 8;
  const auto is_contiguous = [&](const Dim* address) {
    const std::optional<Linear> linear = linear_in(*address, axis.variable);
    return linear && linear->coefficient == 1;
  };
  const auto is_repeated = [&](const Dim* address) {
    const Dim rest = *address - floor_div(axis.variable, divisor);
    return !loop::varies_along(rest, {axis});
  };
  return divisor < kShortestVector && axis.extent.value() >= 4 * kShortestVector && is_contiguous(addresses.back()) &&
         std::ranges::all_of(
             addresses,
             [&](const Dim* address) {
               return linear_in(*address, axis.variable).has_value() || is_repeated(address);
             });
}

bool try_split(std::vector<loop::Axis>& axes, int position, const std::vector<Dim*>& addresses) {
  const loop::Axis axis = axes[position];
  std::optional<int64_t> divisor;
  for (const Dim* address : addresses) divisor = divisor ? divisor : find_divisor(*address, axis);
  if (!divisor || only_repeats(axis, *divisor, addresses)) return false;

  const std::string& name = axis.variable.as_symbol()->name;
  const int64_t outer_extent = axis.extent.value() / *divisor;
  const loop::Axis outer{Dim::index(name + ".outer", outer_extent), outer_extent};
  const loop::Axis inner{Dim::index(name + ".inner", *divisor), *divisor};
  for (Dim* address : addresses) {
    *address = address->substitute([&](const Atom& symbol) {
      return symbol.name == name ? std::optional(outer.variable * *divisor + inner.variable) : std::nullopt;
    });
  }
  axes[position] = inner;
  axes.insert(axes.begin() + position, outer);
  return true;
}

}  // namespace

std::vector<loop::Program> cut_at_guards(const loop::Program& program) {
  constexpr double kLeastPointsPerStretch = 1024;
  constexpr size_t kMostCuts = 64;
  double points = 1;
  for (const loop::Axis& axis : all_axes(program)) points *= static_cast<double>(axis.extent.value());
  std::set<int64_t> ends;
  int position = 0;
  for (int i = 0; i < count_of(program.parallel); ++i) {
    std::set<int64_t> cuts = find_cuts(program, program.parallel[i]);
    if (cuts.size() > ends.size()) std::tie(ends, position) = std::pair(std::move(cuts), i);
  }
  if (ends.empty() || ends.size() > kMostCuts || points < kLeastPointsPerStretch * static_cast<double>(ends.size()))
    return {program};

  ends.insert(program.parallel[position].extent.value());
  std::vector<loop::Program> stretches;
  int64_t begin = 0;
  for (const int64_t end : ends) stretches.push_back(stretch_of(program, position, std::exchange(begin, end), end));
  return stretches;
}

loop::Program split_divided_axes(loop::Program program) {
  const std::vector<Dim*> addresses = all_addresses(program);
  for (std::vector<loop::Axis>* axes : {&program.parallel, &program.reduced}) {
    for (int position = 0; position < count_of(*axes);) {
      if ((*axes)[position].variable.as_symbol() == nullptr || !try_split(*axes, position, addresses)) ++position;
    }
  }
  return program;
}

}  // namespace temper::cpu
