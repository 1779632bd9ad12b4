#include "loop/program_writer.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace temper::loop {
namespace {

using Kind = Instruction::Kind;

bool is_before(const Dim& a, const Dim& b) { return a.compare_form(b) < 0; }

bool has_no_points(const std::vector<Axis>& axes) {
  return std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.extent.bounds().max <= 0; });
}

bool is_all_zero_bits(const Instruction& instruction) {
  return instruction.kind == Kind::kConstant && instruction.int_value == 0 &&
         std::bit_cast<std::uint64_t>(instruction.float_value) == 0;
}

void remove_dead_code(Program& program) {
  std::vector<bool> is_live(program.code.size());
  for (const Store& store : program.stores) is_live[store.value] = true;
  for (Register at = count_of(program.code) - 1; at >= 0; --at) {
    if (!is_live[at]) continue;
    for (const Register operand : program.code[at].operands) is_live[operand] = true;
  }

  std::vector<Instruction> code;
  std::vector<Register> renumbered(program.code.size());
  for (Register at = 0; at < count_of(program.code); ++at) {
    if (!is_live[at]) continue;
    renumbered[at] = count_of(code);
    code.push_back(std::move(program.code[at]));
    for (Register& operand : code.back().operands) operand = renumbered[operand];
  }
  program.code = std::move(code);
  for (Store& store : program.stores) store.value = renumbered[store.value];
}

}  // namespace

DType register_type(DType dtype) {
  if (is_narrow_float(dtype)) return DType::kF32;
  if (is_integer(dtype) && bit_width(dtype) < 8) return is_signed_integer(dtype) ? DType::kI8 : DType::kU8;
  return dtype;
}

bool varies_along(const Dim& dim, const std::vector<Axis>& axes) {
  return !dim.is_constant() && std::any_of(axes.begin(), axes.end(), [&](const Axis& axis) {
    const Atom* variable = axis.variable.as_symbol();
    return variable != nullptr && dim.depends_on(variable->name);
  });
}

std::strong_ordering compare_forms(const std::vector<Dim>& a, const std::vector<Dim>& b) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                [](const Dim& x, const Dim& y) { return x.compare_form(y); });
}

bool ProgramWriter::Order::operator()(const Instruction& a, const Instruction& b) const {
  const auto plain_fields = [](const Instruction& x) {
    return std::array<int64_t, 8>{static_cast<int64_t>(x.kind),
                                  static_cast<int64_t>(x.dtype),
                                  static_cast<int64_t>(x.op),
                                  static_cast<int64_t>(x.combine),
                                  static_cast<int64_t>(x.narrow),
                                  x.buffer,
                                  std::bit_cast<int64_t>(x.float_value),
                                  x.int_value};
  };
  if (const auto order = plain_fields(a) <=> plain_fields(b); order != 0) return order < 0;
  if (const auto order = a.operands <=> b.operands; order != 0) return order < 0;
  if (const auto order = a.index.compare_form(b.index); order != 0) return order < 0;
  return compare_forms(a.guards, b.guards) < 0;
}

ProgramWriter::ProgramWriter(Program frame)
    : program_(std::move(frame)), has_empty_reduction_(has_no_points(program_.reduced)) {
  program_.code.clear();
  program_.stores.clear();
}

Register ProgramWriter::add(Instruction instruction) {
  switch (instruction.kind) {
    case Kind::kIndex:
      if (instruction.index.is_constant()) return integer(instruction.index.value());
      break;
    case Kind::kInRange:
    case Kind::kLoad:
      return add_guarded(std::move(instruction));
    case Kind::kMap:
      if (instruction.op != ScalarOp::kSelect) break;
      if (const std::optional<Register> same = without_select(instruction)) return *same;
      break;
    case Kind::kReduce:
      if (has_empty_reduction_) return constant(identity_of(instruction.combine, instruction.dtype));
      if (program_.reduced.empty()) return instruction.operands[0];
      break;
    default:
      break;
  }
  return intern(std::move(instruction));
}

Register ProgramWriter::intern(Instruction instruction) {
  if (const auto found = numbers_.find(instruction); found != numbers_.end()) return found->second;

  const auto varies = [&](const Dim& dim) { return varies_along(dim, program_.reduced); };
  const auto is_inner = [&](Register operand) { return program_.code[operand].is_inner; };
  instruction.is_inner =
      instruction.kind != Kind::kReduce &&
      (std::any_of(instruction.operands.begin(), instruction.operands.end(), is_inner) || varies(instruction.index) ||
       std::any_of(instruction.guards.begin(), instruction.guards.end(), varies));
  const Register result = count_of(program_.code);
  program_.code.push_back(instruction);
  numbers_.emplace(std::move(instruction), result);
  return result;
}

Register ProgramWriter::add_guarded(Instruction instruction) {
  std::vector<Dim> undecided;
  for (Dim& guard : instruction.guards) {
    const Truth holds = less_equal(0, guard);
    if (provably_not(holds)) return zero(instruction.dtype);
    if (!provably(holds) && !is_extent_guard(guard)) undecided.push_back(std::move(guard));
  }
  if (undecided.empty() && instruction.kind == Kind::kInRange) {
    return intern({.kind = Kind::kConstant, .dtype = DType::kBool, .int_value = 1});
  }
  std::sort(undecided.begin(), undecided.end(), is_before);
  undecided.erase(std::unique(undecided.begin(), undecided.end()), undecided.end());
  instruction.guards = std::move(undecided);
  return intern(std::move(instruction));
}

// No code runs unless each parallel extent is at least 1.
bool ProgramWriter::is_extent_guard(const Dim& guard) const {
  return std::any_of(program_.parallel.begin(), program_.parallel.end(),
                     [&](const Axis& axis) { return axis.extent == guard + 1; });
}

std::optional<Register> ProgramWriter::without_select(const Instruction& select) const {
  const Instruction& condition = program_.code[select.operands[0]];
  const Instruction& if_true = program_.code[select.operands[1]];
  if (condition.kind == Kind::kConstant) return select.operands[condition.int_value != 0 ? 1 : 2];
  if (select.operands[1] == select.operands[2]) return select.operands[1];

  // select(guards, load under those guards, 0) -> the load
  const bool is_zero_padding = condition.kind == Kind::kInRange && if_true.kind == Kind::kLoad &&
                               is_all_zero_bits(program_.code[select.operands[2]]);
  if (is_zero_padding && std::includes(if_true.guards.begin(), if_true.guards.end(), condition.guards.begin(),
                                       condition.guards.end(), is_before)) {
    return select.operands[1];
  }
  return std::nullopt;
}

Register ProgramWriter::constant(const Tensor& value) {
  Instruction instruction{.kind = Kind::kConstant, .dtype = register_type(value.dtype())};
  if (is_float(value.dtype())) {
    instruction.float_value = load_as_double(value.dtype(), value.data(), 0);
  } else {
    instruction.int_value = load_as_int(value.dtype(), value.data(), 0);
  }
  return intern(std::move(instruction));
}

Register ProgramWriter::zero(DType dtype) { return intern({.kind = Kind::kConstant, .dtype = register_type(dtype)}); }

Register ProgramWriter::integer(int64_t value) {
  return intern({.kind = Kind::kConstant, .dtype = DType::kI64, .int_value = value});
}

Register ProgramWriter::index(const Dim& value) {
  return add({.kind = Kind::kIndex, .dtype = DType::kI64, .index = value});
}

Register ProgramWriter::in_range(std::vector<Dim> guards) {
  return add({.kind = Kind::kInRange, .dtype = DType::kBool, .guards = std::move(guards)});
}

Register ProgramWriter::load(int buffer, const Dim& index, std::vector<Dim> guards, std::optional<Register> extra) {
  Instruction instruction{.kind = Kind::kLoad,
                          .dtype = register_type(program_.inputs[buffer].dtype),
                          .buffer = buffer,
                          .index = index,
                          .guards = std::move(guards)};
  if (extra) instruction.operands.push_back(*extra);
  return add(std::move(instruction));
}

Register ProgramWriter::accumulator(DType dtype) { return add({.kind = Kind::kAccumulator, .dtype = dtype}); }

Register ProgramWriter::map(ScalarOp op, std::vector<Register> operands) {
  const DType result = is_comparison(op) ? DType::kBool : dtype(operands.back());
  return add({.kind = Kind::kMap, .dtype = result, .operands = std::move(operands), .op = op});
}

Register ProgramWriter::cast(Register value, DType dtype) {
  const DType wide = register_type(dtype);
  if (this->dtype(value) != wide) {
    value = add({.kind = Kind::kMap, .dtype = wide, .operands = {value}, .op = ScalarOp::kCast});
  }
  return wide == dtype ? value : add({.kind = Kind::kNarrow, .dtype = wide, .operands = {value}, .narrow = dtype});
}

Register ProgramWriter::bitcast(Register value, DType dtype) {
  if (this->dtype(value) == dtype) return value;
  return add({.kind = Kind::kMap, .dtype = dtype, .operands = {value}, .op = ScalarOp::kBitcast});
}

Register ProgramWriter::reduce(Combine combine, Register value) {
  return add({.kind = Kind::kReduce, .dtype = dtype(value), .operands = {value}, .combine = combine});
}

void ProgramWriter::store(int buffer, const Dim& index, Register value, bool is_inner) {
  if (has_no_points(program_.parallel) || (is_inner && has_empty_reduction_)) return;
  const Instruction& last = program_.code[value];
  // The store rounds anyway.
  if (last.kind == Kind::kNarrow && last.narrow == program_.outputs[buffer].dtype) value = last.operands[0];
  program_.stores.push_back({buffer, index, value, is_inner && !program_.reduced.empty()});
}

Program ProgramWriter::finish() {
  remove_dead_code(program_);
  if (has_empty_reduction_) program_.reduced.clear();
  return std::move(program_);
}

Program rewritten(const Program& program, Program frame, const DimRewrite& rewrite, const InstructionRewrite& replace) {
  ProgramWriter writer(std::move(frame));
  std::vector<Register> registers;
  registers.reserve(program.code.size());
  for (Instruction instruction : program.code) {
    for (Register& operand : instruction.operands) operand = registers[operand];
    instruction.index = rewrite(instruction.index);
    for (Dim& guard : instruction.guards) guard = rewrite(guard);
    const std::optional<Register> replacement = replace ? replace(writer, instruction) : std::nullopt;
    registers.push_back(replacement ? *replacement : writer.add(std::move(instruction)));
  }
  for (const Store& store : program.stores) {
    writer.store(store.buffer, rewrite(store.index), registers[store.value], store.is_inner);
  }
  return writer.finish();
}

Program frame_of(const Program& program) {
  return {program.inputs, program.outputs, program.parallel, program.reduced};
}

void for_each_address(const Program& program, const std::function<void(const Dim&)>& visit) {
  for (const Instruction& instruction : program.code) {
    if (!instruction.index.is_constant()) visit(instruction.index);
    for (const Dim& guard : instruction.guards) visit(guard);
  }
  for (const Store& store : program.stores) visit(store.index);
}

}  // namespace temper::loop
