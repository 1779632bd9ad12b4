#include "loop/program.h"

#include <algorithm>
#include <map>

#include "loop/axes.h"
#include "loop/program_writer.h"

namespace temper::loop {
namespace {

using Kind = Instruction::Kind;

std::string axes_text(const std::vector<Axis>& axes) {
  std::string result;
  for (const Axis& axis : axes) result += text(" {}<{}", axis.variable, axis.extent);
  return result;
}

std::string instruction_text(const Instruction& instruction) {
  std::vector<std::string> operands;
  operands.reserve(instruction.operands.size());
  for (const Register operand : instruction.operands) operands.push_back(text("%{}", operand));
  const std::string guards = instruction.guards.empty() ? "" : text(" if {} >= 0", join(instruction.guards, ", "));
  switch (instruction.kind) {
    case Kind::kConstant:
      return is_float(instruction.dtype) ? text("{}", instruction.float_value) : text("{}", instruction.int_value);
    case Kind::kIndex:
      return instruction.index.str();
    case Kind::kInRange:
      return "true" + guards;
    case Kind::kLoad:
      operands.insert(operands.begin(), instruction.index.str());
      return text("in{}[{}]{}", instruction.buffer, join(operands, " + "), guards);
    case Kind::kAccumulator:
      return "accumulator";
    case Kind::kMap:
      return text("{}({})", info(instruction.op).name, join(operands, ", "));
    case Kind::kNarrow:
      return text("narrow_{}({})", instruction.narrow, operands[0]);
    case Kind::kReduce:
      return text("reduce_{}({})", enum_names(instruction.combine)[static_cast<int>(instruction.combine)], operands[0]);
  }
  return {};
}

}  // namespace

std::string Program::str() const {
  std::string result = text("parallel{}\n", axes_text(parallel));
  if (!reduced.empty()) result += text("reduced{}\n", axes_text(reduced));
  for (Register at = 0; at < count_of(code); ++at) {
    result +=
        text("{}%{}: {} = {}\n", code[at].is_inner ? "    " : "  ", at, code[at].dtype, instruction_text(code[at]));
  }
  for (const Store& store : stores) {
    result += text("{}out{}[{}] = %{}\n", store.is_inner ? "    " : "  ", store.buffer, store.index, store.value);
  }
  return result;
}

bool is_check(const Instruction& instruction) { return instruction.kind == Kind::kMap && is_check(instruction.op); }

bool has_checks(const Program& program) {
  return std::ranges::any_of(program.code, [](const Instruction& each) { return is_check(each); });
}

std::vector<Dim> free_symbols(const Program& program) {
  std::map<std::string, Dim> by_name;
  const auto collect = [&](const Dim& dim) {
    dim.for_each_symbol([&](const Atom& symbol) {
      if (!symbol.extent) by_name.try_emplace(symbol.name, Dim::symbol(symbol.name, symbol.bounds));
    });
  };
  for_each_address(program, collect);
  for (const auto* axes : {&program.parallel, &program.reduced}) {
    for (const Axis& axis : *axes) collect(axis.extent);
  }
  for (const auto* buffers : {&program.inputs, &program.outputs}) {
    for (const Buffer& buffer : *buffers) collect(buffer.span_elements);
  }

  std::vector<Dim> symbols;
  symbols.reserve(by_name.size());
  for (auto& [name, symbol] : by_name) symbols.push_back(std::move(symbol));
  return symbols;
}

Program specialise(const Program& program, const Bindings& bindings) {
  Program frame = frame_of(program);
  for (auto* buffers : {&frame.inputs, &frame.outputs}) {
    for (Buffer& buffer : *buffers) buffer.span_elements = buffer.span_elements.substitute(bindings);
  }
  std::map<std::string, Dim> variables;
  for (auto* axes : {&frame.parallel, &frame.reduced}) {
    for (Axis& axis : *axes) {
      const std::string name = axis.variable.as_symbol()->name;
      axis.extent = axis.extent.substitute(bindings);
      axis.variable = Dim::index(name, axis.extent);
      variables.emplace(name, axis.extent == 1 || axis.extent == 0 ? Dim(0) : axis.variable);
    }
  }

  const auto value_of = [&](const Atom& symbol) -> std::optional<Dim> {
    if (const auto found = variables.find(symbol.name); found != variables.end()) return found->second;
    if (const auto found = bindings.find(symbol.name); found != bindings.end()) return found->second;
    return std::nullopt;
  };
  Program result = rewritten(program, std::move(frame), [&](const Dim& dim) { return dim.substitute(value_of); });
  const bool is_epilogue = std::any_of(program.code.begin(), program.code.end(),
                                       [](const Instruction& each) { return each.kind == Kind::kAccumulator; });
  return is_epilogue ? result : with_best_axes(std::move(result));
}

}  // namespace temper::loop
