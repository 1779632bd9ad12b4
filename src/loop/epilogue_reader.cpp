#include "loop/epilogue_reader.h"

#include <cmath>

#include "loop/program_writer.h"

namespace temper::loop {

using Kind = Instruction::Kind;

Dim EpilogueReader::coordinate(int axis) const { return extent(axis) == 1 ? Dim(0) : program_.parallel[axis].variable; }

Dim EpilogueReader::offset_with(const Dim& row_stride) const {
  return (coordinate(0) * extent(1) + coordinate(1)) * row_stride + coordinate(2);
}

std::optional<Dim> EpilogueReader::output_row_stride() const {
  if (program_.stores.size() != 1) return std::nullopt;
  const Dim& index = program_.stores[0].index;
  Dim stride = extent(2);
  const Dim outer = extent(1) == 1 ? coordinate(0) : coordinate(1);
  if (!outer.is_constant()) {
    const std::optional<Linear> linear = linear_in(index, outer);
    if (!linear || varies_along(linear->coefficient, program_.parallel)) return std::nullopt;
    stride = linear->coefficient;
  }
  return index == offset_with(stride) ? std::optional(stride) : std::nullopt;
}

const Instruction* EpilogueReader::as_map(Register value, ScalarOp op) const {
  const Instruction& instruction = program_.code[value];
  return instruction.kind == Kind::kMap && instruction.op == op ? &instruction : nullptr;
}

std::optional<EpilogueReader::WithConstant> EpilogueReader::with_constant(Register value, ScalarOp op) const {
  const Instruction* map = as_map(value, op);
  const int sides = op == ScalarOp::kSub || op == ScalarOp::kDiv ? 1 : 2;
  for (int side = 0; map != nullptr && side < sides; ++side) {
    const Instruction& other = program_.code[map->operands[1 - side]];
    if (other.kind != Kind::kConstant || !is_float(other.dtype) || std::isnan(other.float_value)) continue;
    return WithConstant{map->operands[side], other.float_value};
  }
  return std::nullopt;
}

std::optional<EpilogueReader::Clamp> EpilogueReader::as_clamp(Register value) const {
  for (const bool is_min_last : {true, false}) {
    const auto last = with_constant(value, is_min_last ? ScalarOp::kMin : ScalarOp::kMax);
    const auto first =
        last ? with_constant(last->operand, is_min_last ? ScalarOp::kMax : ScalarOp::kMin) : std::nullopt;
    if (!first) continue;
    const double low = is_min_last ? first->constant : last->constant;
    const double high = is_min_last ? last->constant : first->constant;
    if (low <= high) return Clamp{first->operand, low, high};
  }
  return std::nullopt;
}

std::optional<EpilogueReader::Activated> EpilogueReader::as_smooth_activation(Register value) const {
  using Activation = SimpleEpilogue::Activation;
  const Instruction* product = as_map(value, ScalarOp::kMul);
  for (int side = 0; product != nullptr && side < 2; ++side) {
    const Instruction* sigmoid = as_map(product->operands[1 - side], ScalarOp::kSigmoid);
    if (sigmoid != nullptr && sigmoid->operands[0] == product->operands[side])
      return Activated{product->operands[side], Activation::kSilu};
  }
  if (const auto* map = as_map(value, ScalarOp::kGelu)) return Activated{map->operands[0], Activation::kGelu};
  if (const auto* map = as_map(value, ScalarOp::kGeluTanh)) return Activated{map->operands[0], Activation::kGeluTanh};
  if (const auto* map = as_map(value, ScalarOp::kSigmoid)) return Activated{map->operands[0], Activation::kSigmoid};
  return std::nullopt;
}

std::optional<int> EpilogueReader::as_input(Register value, DType dtype, const Dim& index, const Dim& count) const {
  const Instruction& load = program_.code[value];
  if (load.kind != Kind::kLoad || !load.guards.empty() || !load.operands.empty()) return std::nullopt;
  const Buffer& buffer = program_.inputs[load.buffer];
  if (buffer.dtype != dtype || load.index != index || buffer.span_elements != count) return std::nullopt;
  return load.buffer;
}

std::optional<int> EpilogueReader::as_column_input(Register value, DType dtype) const {
  return as_input(value, dtype, coordinate(2), extent(2));
}

std::optional<int> EpilogueReader::as_full_input(Register value, DType dtype) const {
  return as_input(value, dtype, offset_with(extent(2)), extent(0) * extent(1) * extent(2));
}

}  // namespace temper::loop
