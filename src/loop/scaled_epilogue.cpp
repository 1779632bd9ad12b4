#include "loop/scaled_epilogue.h"

#include "loop/epilogue_reader.h"
#include "support/dtype.h"

namespace temper::loop {
namespace {

using enum ScalarOp;
using Kind = Instruction::Kind;

class ScaledRecogniser : EpilogueReader {
 public:
  explicit ScaledRecogniser(const Program& program) : EpilogueReader(program), program_(program) {}

  std::optional<ScaledEpilogue> run() const {
    const std::optional<Dim> row_stride = output_row_stride();
    if (!row_stride) return std::nullopt;
    Register value = program_.stores[0].value;
    std::optional<ScaledEpilogue::Grid> grid;
    if (program_.outputs[0].dtype != DType::kF32 && !(grid = peel_grid(value))) return std::nullopt;
    std::optional<ScaledEpilogue> found = as_sum(value);
    if (found) {
      found->grid = grid;
      found->output_row_stride = *row_stride;
    }
    return found;
  }

 private:
  /// If the value is that operation with a constant, it becomes the other operand.
  void peel(Register& value, ScalarOp op, float& constant) const {
    if (const auto found = with_constant(value, op)) {
      value = found->operand;
      constant = static_cast<float>(found->constant);
    }
  }

  std::optional<Register> cast_from(Register value, DType from) const {
    const Instruction* cast = as_map(value, kCast);
    if (cast == nullptr || program_.code[cast->operands[0]].dtype != from) return std::nullopt;
    return cast->operands[0];
  }

  std::optional<ScaledEpilogue::Grid> peel_grid(Register& value) const {
    const DType dtype = program_.outputs[0].dtype;
    const std::optional<Register> steps = cast_from(value, DType::kF32);
    const std::optional<Clamp> clamp = steps ? as_clamp(*steps) : std::nullopt;
    if ((dtype != DType::kU8 && dtype != DType::kI8) || !clamp || clamp->low < lowest_value(dtype) ||
        clamp->high > highest_value(dtype)) {
      return std::nullopt;
    }
    ScaledEpilogue::Grid grid{.low = static_cast<float>(clamp->low), .high = static_cast<float>(clamp->high)};
    value = clamp->operand;
    peel(value, kAdd, grid.zero);
    const Instruction* round = as_map(value, kRound);
    if (round == nullptr) return std::nullopt;
    value = round->operands[0];
    peel(value, kDiv, grid.divisor);
    peel(value, kMax, grid.floor);
    return grid;
  }

  /// The same as `peel`, for an operand that may differ between columns.
  void peel_by_column(Register& value, ScalarOp op, ScaledEpilogue::ByColumn& operand) const {
    const Instruction* map = as_map(value, op);
    for (int side = 0; map != nullptr && side < 2; ++side) {
      operand.input = as_column_input(map->operands[1 - side], DType::kF32);
      if (!operand.input) continue;
      value = map->operands[side];
      return;
    }
    peel(value, op, operand.constant);
  }

  std::optional<ScaledEpilogue> as_scaled_gemm(Register value) const {
    ScaledEpilogue found;
    if (program_.code[value].dtype != DType::kF32) return std::nullopt;
    peel_by_column(value, kAdd, found.shift);
    peel_by_column(value, kMul, found.scale);
    const std::optional<Register> integers = cast_from(value, DType::kI32);
    found.has_integer_sums = integers.has_value();
    return program_.code[integers.value_or(value)].kind == Kind::kAccumulator ? std::optional(found) : std::nullopt;
  }

  std::optional<ScaledEpilogue> as_sum(Register value) const {
    if (std::optional<ScaledEpilogue> found = as_scaled_gemm(value)) return found;
    const Instruction* sum = as_map(value, kAdd);
    for (int side = 0; sum != nullptr && side < 2; ++side) {
      std::optional<ScaledEpilogue> found = as_scaled_gemm(sum->operands[side]);
      if (!found) continue;
      Register residual = sum->operands[1 - side];
      peel(residual, kMul, found->residual_factor);
      peel(residual, kSub, found->residual_zero);
      const std::optional<Register> bytes = cast_from(residual, DType::kU8);
      found->residual = as_full_input(bytes.value_or(residual), bytes ? DType::kU8 : DType::kF32);
      if (found->residual) return found;
    }
    return std::nullopt;
  }

  const Program& program_;
};

}  // namespace

std::optional<ScaledEpilogue> recognise_scaled_epilogue(const Program& epilogue) {
  return ScaledRecogniser(epilogue).run();
}

}  // namespace temper::loop
