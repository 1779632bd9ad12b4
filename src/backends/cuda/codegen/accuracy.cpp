#include "backends/cuda/codegen/accuracy.h"

#include <algorithm>
#include <cmath>

#include "support/dtype.h"

namespace temper::cuda {
namespace {

using Kind = loop::Instruction::Kind;

// Whether the operation is discontinuous, as a floor or a comparison is, so that an operand's last bit can change the
// result by a whole unit.
bool is_step(const loop::Instruction& instruction) {
  using enum ScalarOp;
  if (instruction.kind != Kind::kMap) return false;
  const ScalarOp op = instruction.op;
  return op == kFloor || op == kCeil || op == kRound || op == kSign || op == kRem || !is_float(instruction.dtype);
}

bool follows_narrow_gemm(const loop::Program& program) {
  const bool has_narrow_floats =
      std::ranges::any_of(program.inputs, [](const loop::Buffer& input) { return is_narrow_float(input.dtype); });
  return std::ranges::any_of(program.code, [&](const loop::Instruction& instruction) {
    return instruction.kind == Kind::kAccumulator && (instruction.dtype == DType::kI32 || has_narrow_floats);
  });
}

/// If `value` is `op` of an f32 and a constant that is accepted, steps to that f32.
template <class Accept>
bool peel_constant(const loop::Program& program, ScalarOp op, loop::Register& value, const Accept& accepts) {
  const loop::Instruction& map = program.code[value];
  if (map.kind != Kind::kMap || map.op != op || map.dtype != DType::kF32) return false;
  for (const int side : {1, 0}) {
    const loop::Instruction& operand = program.code[map.operands[side]];
    if (operand.kind != Kind::kConstant || !accepts(operand.float_value)) continue;
    value = map.operands[1 - side];
    return true;
  }
  return false;
}

/// Gives `kByte` to each quick sigmoid that is only multiplied by its own operand.
void relax_silus(const loop::Program& program, std::vector<Accuracy>& accuracies) {
  const auto is_map = [&](loop::Register r, ScalarOp op) {
    return program.code[r].kind == Kind::kMap && program.code[r].op == op && program.code[r].dtype == DType::kF32;
  };
  std::vector<bool> has_other_use(program.code.size());
  for (loop::Register r = count_of(program.code) - 1; r >= 0; --r) {
    if (is_map(r, ScalarOp::kSigmoid) && !has_other_use[r] && accuracies[r] == Accuracy::kQuick)
      accuracies[r] = Accuracy::kByte;
    const auto& operands = program.code[r].operands;
    for (int i = 0; i < count_of(operands); ++i) {
      const bool is_silu = is_map(r, ScalarOp::kMul) && is_map(operands[i], ScalarOp::kSigmoid) &&
                           program.code[operands[i]].operands[0] == operands[1 - i];
      if (!is_silu) has_other_use[operands[i]] = true;
    }
  }
}

}  // namespace

std::optional<ByteRounding> as_byte_rounding(const loop::Program& program, loop::Register value) {
  const DType dtype = program.code[value].dtype;
  const auto is = [&](ScalarOp op) { return program.code[value].kind == Kind::kMap && program.code[value].op == op; };
  if (!is(ScalarOp::kCast) || !is_byte_integer(dtype)) return std::nullopt;
  const auto peel = [&](ScalarOp op, int& constant) {
    return peel_constant(program, op, value, [&](double number) {
      const bool is_of_type =
          number == std::floor(number) && number >= lowest_value(dtype) && number <= highest_value(dtype);
      if (is_of_type) constant = static_cast<int>(number);
      return is_of_type;
    });
  };
  ByteRounding rounding;
  value = program.code[value].operands[0];
  if (!peel(ScalarOp::kMin, rounding.high) || !peel(ScalarOp::kMax, rounding.low)) return std::nullopt;
  peel(ScalarOp::kAdd, rounding.zero_point);
  if (!is(ScalarOp::kRound)) return std::nullopt;
  rounding.source = program.code[value].operands[0];
  return rounding;
}

std::optional<loop::Register> as_saturating_store(const loop::Program& program, const loop::Store& store) {
  constexpr DType kE4M3 = DType::kF8E4M3FN;
  const DType dtype = program.outputs[store.buffer].dtype;
  if (const std::optional<ByteRounding> byte = as_byte_rounding(program, store.value); byte && dtype == DType::kU8) {
    const bool is_whole = byte->zero_point == 0 && byte->low == 0 && byte->high == highest_value(dtype);
    return is_whole ? std::optional(byte->source) : std::nullopt;
  }
  if (dtype != kE4M3) return std::nullopt;
  loop::Register value = store.value;
  const auto peel = [&](ScalarOp op, double bound) {
    return peel_constant(program, op, value, [&](double x) { return x == bound; });
  };
  return peel(ScalarOp::kMin, highest_value(kE4M3)) && peel(ScalarOp::kMax, lowest_value(kE4M3)) ? std::optional(value)
                                                                                                 : std::nullopt;
}

std::optional<loop::Register> before_relu(const loop::Program& program, loop::Register value) {
  return peel_constant(program, ScalarOp::kMax, value, [](double x) { return x == 0; }) ? std::optional(value)
                                                                                        : std::nullopt;
}

std::optional<CappedRelu> as_capped_relu(const loop::Program& program, const loop::Store& store) {
  CappedRelu relu{store.value};
  const auto take_cap = [&](double cap) { return (relu.cap = cap) > 0; };
  if (program.outputs[store.buffer].dtype != DType::kF16 ||
      !peel_constant(program, ScalarOp::kMin, relu.operand, take_cap))
    return std::nullopt;
  const std::optional<loop::Register> operand = before_relu(program, relu.operand);
  return operand ? std::optional(CappedRelu{*operand, relu.cap}) : std::nullopt;
}

std::vector<Accuracy> needed_accuracies(const loop::Program& program) {
  // After a GEMM of 8 or 16 bits, a byte that is rounded the other way is no worse than the error of the operands.
  const bool is_quantized = follows_narrow_gemm(program);
  const auto is_rough_byte = [&](loop::Register value) { return is_quantized && as_byte_rounding(program, value); };
  const bool is_rough = std::all_of(program.stores.begin(), program.stores.end(), [&](const loop::Store& store) {
    const DType dtype = program.outputs[store.buffer].dtype;
    return dtype == DType::kF16 || dtype == DType::kBF16 || (is_quantized && is_fp8(dtype)) ||
           is_rough_byte(store.value);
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
  if (std::ranges::all_of(program.stores, [&](const loop::Store& store) { return is_rough_byte(store.value); }))
    relax_silus(program, accuracies);
  return accuracies;
}

}  // namespace temper::cuda
