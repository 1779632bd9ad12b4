#include "backends/cuda/codegen/lanes.h"

#include <algorithm>

namespace temper::cuda {
namespace {

using Kind = loop::Instruction::Kind;

constexpr std::string_view kLaneName = "@lane";

int largest_factor(const Dim& dim, int most) {
  while (most > 1 && !provably(divisible(dim, most))) most /= 2;
  return most;
}

}  // namespace

int widest_lanes(const loop::Program& program, Along along, int most) {
  const auto& axes = along == Along::kParallel ? program.parallel : program.reduced;
  return axes.empty() ? 1 : largest_factor(axes.back().extent, most);
}

bool allows_lanes(const loop::Program& program, Along along, int width) {
  return width >= 1 &&
         ((along == Along::kParallel && !program.parallel.empty()) || widest_lanes(program, along, width) == width);
}

Lanes::Lanes(const loop::Program& program, Along along, int width)
    : program_(program),
      along_(along),
      width_(width),
      thread_step_(widest_lanes(program, along, width) == width ? width : 1) {
  TEMPER_CHECK(allows_lanes(program, along, width));
  if (width > 1) split_axis(along == Along::kParallel ? program_.parallel.back() : program_.reduced.back());
  for (const loop::Instruction& instruction : program_.code) {
    varies_.push_back(width > 1 && result_varies(instruction));
    factors_.push_back(known_factor(instruction));
  }
}

void Lanes::split_axis(loop::Axis& axis) {
  lane_ = Dim::index(std::string(kLaneName), width_);
  const std::string name = axis.variable.as_symbol()->name;
  const Dim last = axis.extent - 1;
  axis.extent = ceil_div(axis.extent, width_);
  axis.variable = Dim::index("@group", axis.extent);
  const Dim point =
      thread_step_ == width_ ? width_ * axis.variable + lane_ : min(axis.variable + lane_ * axis.extent, last);
  const auto split = [&](const Dim& dim) {
    return dim.substitute([&](const Atom& symbol) -> std::optional<Dim> {
      if (symbol.name != name) return std::nullopt;
      return point;
    });
  };
  for (loop::Instruction& instruction : program_.code) {
    instruction.index = split(instruction.index);
    for (Dim& guard : instruction.guards) guard = without_lane_if_possible(split(guard));
  }
  for (loop::Store& store : program_.stores) store.index = split(store.index);
}

// A guard whose edge falls between two groups of lanes holds for all of a group or for none.
Dim Lanes::without_lane_if_possible(const Dim& guard) const {
  const std::optional<Linear> linear = linear_in(guard, lane_);
  if (!linear) return guard;
  const bool starts_group = linear->coefficient == 1 && provably(divisible(linear->rest, width_));
  const bool ends_group = linear->coefficient == -1 && provably(divisible(linear->rest + 1, width_));
  return starts_group || ends_group ? linear->rest : guard;
}

int Lanes::step_of(const loop::Axis& axis) const {
  const auto& axes = along_ == Along::kParallel ? program_.parallel : program_.reduced;
  return !axes.empty() && &axis == &axes.back() ? thread_step_ : 1;
}

bool Lanes::varies(const Dim& dim) const { return width_ > 1 && dim.depends_on(kLaneName); }

bool Lanes::varies(const std::vector<Dim>& dims) const {
  return std::any_of(dims.begin(), dims.end(), [&](const Dim& dim) { return varies(dim); });
}

bool Lanes::result_varies(const loop::Instruction& instruction) const {
  if (instruction.kind == Kind::kAccumulator) return true;
  if (instruction.kind == Kind::kReduce && along_ == Along::kReduced) return false;
  return varies(instruction.index) || varies(instruction.guards) ||
         std::any_of(instruction.operands.begin(), instruction.operands.end(), [&](int r) { return varies_[r]; });
}

// A gathered row is a vector if its offset, such as `index * 768`, is known to be aligned.
int Lanes::known_factor(const loop::Instruction& instruction) const {
  if (instruction.dtype != DType::kI64) return 1;
  if (instruction.kind == Kind::kConstant) return largest_factor(instruction.int_value, width_);
  if (instruction.kind == Kind::kIndex) return largest_factor(instruction.index, width_);
  if (instruction.kind != Kind::kMap) return 1;
  const auto factor = [&](int operand) { return factors_[instruction.operands.at(operand)]; };
  switch (instruction.op) {
    case ScalarOp::kMul:
      return std::min(width_, factor(0) * factor(1));
    case ScalarOp::kAdd:
    case ScalarOp::kSub:
      return std::min(factor(0), factor(1));
    case ScalarOp::kSelect:
      return std::min(factor(1), factor(2));
    default:
      return 1;
  }
}

Access Lanes::access_at(const Dim& index) const {
  if (!varies(index)) return {Access::Kind::kUniform, index};
  const std::optional<Linear> linear = linear_in(index, lane_);
  if (linear && linear->coefficient == 1 && provably(divisible(linear->rest, width_))) {
    return {Access::Kind::kVector, linear->rest};
  }
  return {Access::Kind::kScattered, index};
}

Access Lanes::access(const loop::Instruction& load) const {
  Access result = access_at(load.index);
  bool is_scattered = varies(load.guards);
  for (const loop::Register offset : load.operands) {
    is_scattered |= varies_[offset] || (result.kind == Access::Kind::kVector && factors_[offset] < width_);
  }
  return is_scattered ? Access{Access::Kind::kScattered, load.index} : result;
}

}  // namespace temper::cuda
