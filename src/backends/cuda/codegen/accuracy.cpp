#include "backends/cuda/codegen/accuracy.h"

#include <algorithm>
#include <cmath>

#include "support/dtype.h"

namespace temper::cuda {
namespace {

using Kind = loop::Instruction::Kind;

// Whether the smallest change in an operand can change the result by a whole step.
bool is_step(const loop::Instruction& instruction) {
  using enum ScalarOp;
  if (instruction.kind != Kind::kMap) return false;
  const ScalarOp op = instruction.op;
  return op == kFloor || op == kCeil || op == kRound || op == kSign || op == kRem || !is_float(instruction.dtype);
}

bool sums_integers(const loop::Program& program) {
  return std::any_of(program.code.begin(), program.code.end(), [](const loop::Instruction& instruction) {
    return instruction.kind == Kind::kAccumulator && instruction.dtype == DType::kI32;
  });
}

}  // namespace

std::optional<ByteRounding> as_byte_rounding(const loop::Program& program, loop::Register value) {
  const DType dtype = program.code[value].dtype;
  const auto is = [&](ScalarOp op) { return program.code[value].kind == Kind::kMap && program.code[value].op == op; };
  if (!is(ScalarOp::kCast) || (dtype != DType::kI8 && dtype != DType::kU8)) return std::nullopt;
  // Steps to the other operand, if one is a value of the type.
  const auto peel = [&](ScalarOp op, int& constant) {
    if (!is(op) || program.code[value].dtype != DType::kF32) return false;
    for (const int side : {1, 0}) {
      const loop::Instruction& operand = program.code[program.code[value].operands[side]];
      const double number = operand.float_value;
      if (operand.kind != Kind::kConstant || number != std::floor(number) || number < lowest_value(dtype) ||
          number > highest_value(dtype))
        continue;
      constant = static_cast<int>(number);
      value = program.code[value].operands[1 - side];
      return true;
    }
    return false;
  };
  ByteRounding rounding;
  value = program.code[value].operands[0];
  if (!peel(ScalarOp::kMin, rounding.high) || !peel(ScalarOp::kMax, rounding.low)) return std::nullopt;
  peel(ScalarOp::kAdd, rounding.zero_point);
  if (!is(ScalarOp::kRound)) return std::nullopt;
  rounding.source = program.code[value].operands[0];
  return rounding;
}

std::vector<Accuracy> needed_accuracies(const loop::Program& program) {
  // After a quantised product, a byte that is rounded the other way is no worse than the error of the operands.
  const bool is_quantized = sums_integers(program);
  const auto is_rough_byte = [&](loop::Register value) { return is_quantized && as_byte_rounding(program, value); };
  const bool is_rough = std::all_of(program.stores.begin(), program.stores.end(), [&](const loop::Store& store) {
    const DType dtype = program.outputs[store.buffer].dtype;
    return dtype == DType::kF16 || dtype == DType::kBF16 || is_rough_byte(store.value);
  });
  std::vector<Accuracy> accuracies(program.code.size(), is_rough ? Accuracy::kQuick : Accuracy::kFull);
  std::vector<bool> is_replaced(program.code.size());
  for (loop::Register r = count_of(program.code) - 1; r >= 0; --r) {
    const loop::Instruction& instruction = program.code[r];
    const bool is_exact = accuracies[r] == Accuracy::kUnfused;
    if (!is_exact && (is_replaced[r] || is_rough_byte(r))) {
      if (instruction.kind == Kind::kMap && instruction.op != ScalarOp::kRound)
        for (const loop::Register operand : instruction.operands) is_replaced[operand] = true;
      continue;
    }
    // The last bit of a reduction depends on its order anyway.
    if (instruction.kind == Kind::kReduce || (!is_exact && !is_step(instruction))) continue;
    for (const loop::Register operand : instruction.operands) accuracies[operand] = Accuracy::kUnfused;
  }
  return accuracies;
}

}  // namespace temper::cuda
