#include "loop/scaled_epilogue.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "loop/epilogue_reader.h"
#include "support/dtype.h"

namespace temper::loop {
namespace {

using enum ScalarOp;
using Kind = Instruction::Kind;

constexpr std::array kStoredFloats = {DType::kF32, DType::kF16, DType::kBF16};

/// Works back from the store. Each `peel` function that finds its operation makes the value that operation's operand.
class ScaledRecogniser : EpilogueReader {
 public:
  explicit ScaledRecogniser(const Program& program) : EpilogueReader(program), program_(program) {}

  std::optional<ScaledEpilogue> run() const {
    const std::optional<Dim> row_stride = output_row_stride();
    if (!row_stride) return std::nullopt;
    ScaledEpilogue found{.output_row_stride = *row_stride};
    Register value = program_.stores[0].value;
    const DType output = program_.outputs[0].dtype;
    if (std::ranges::count(kStoredFloats, output) == 0 && !(found.grid = peel_grid(value))) return std::nullopt;
    if (output == DType::kF16) found.check = peel_check(value);
    if (program_.code[value].dtype != DType::kF32) return std::nullopt;

    while (true) {
      const Register result = value;
      found.stages.insert(found.stages.begin(), peel_stage(value, /*is_last=*/found.stages.empty()));
      const std::optional<Register> integers = cast_from(value, DType::kI32);
      found.has_integer_sums = integers.has_value();
      if (program_.code[integers.value_or(value)].kind == Kind::kAccumulator) return found;
      if (value == result && found.stages.size() > 1) return std::nullopt;
    }
  }

 private:
  using Stage = ScaledEpilogue::Stage;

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

  std::optional<ScaledEpilogue::OverflowCheck> peel_check(Register& value) const {
    const Instruction& check = program_.code[value];
    if (check.kind != Kind::kMap || !is_overflow_check(check.op)) return std::nullopt;
    value = check.operands[0];
    return ScaledEpilogue::OverflowCheck{check.op, static_cast<int>(check.int_value)};
  }

  std::optional<ScaledEpilogue::Grid> peel_grid(Register& value) const {
    const DType dtype = program_.outputs[0].dtype;
    const std::optional<Register> steps = cast_from(value, DType::kF32);
    const std::optional<Clamp> clamp = steps ? as_clamp(*steps) : std::nullopt;
    if ((dtype != DType::kU8 && dtype != DType::kI8) || !clamp) return std::nullopt;
    ScaledEpilogue::Grid grid{.low = static_cast<float>(clamp->low), .high = static_cast<float>(clamp->high)};
    value = clamp->operand;
    peel(value, kAdd, grid.zero);
    const Instruction* round = as_map(value, kRound);
    if (round == nullptr) return std::nullopt;
    value = round->operands[0];
    peel(value, kDiv, grid.divisor);
    const auto is_byte = [&](float x) {
      return x == std::round(x) && x >= lowest_value(dtype) && x <= highest_value(dtype);
    };
    const bool is_plain = is_byte(grid.low) && is_byte(grid.high) && is_byte(grid.zero);
    return is_plain && grid.divisor > 0 && std::isfinite(grid.divisor) ? std::optional(grid) : std::nullopt;
  }

  void peel_clamp(Register& value, Stage& stage) const {
    if (const std::optional<Clamp> clamp = as_clamp(value)) {
      value = clamp->operand;
      stage.low = static_cast<float>(clamp->low);
      stage.high = static_cast<float>(clamp->high);
    } else if (as_map(value, kMax) != nullptr) {
      peel(value, kMax, stage.low);
    } else {
      peel(value, kMin, stage.high);
    }
  }

  std::optional<int> as_residual(Register value) const {
    if (const std::optional<Register> bytes = cast_from(value, DType::kU8)) return as_full_input(*bytes, DType::kU8);
    for (const DType dtype : kStoredFloats)
      if (const std::optional<int> input = as_full_input(value, dtype)) return input;
    return std::nullopt;
  }

  std::optional<int> as_floats_by_column(Register value) const {
    for (const DType dtype : kStoredFloats)
      if (const std::optional<int> input = as_column_input(value, dtype)) return input;
    return std::nullopt;
  }

  void peel_residual(Register& value, Stage& stage) const {
    const Instruction* sum = as_map(value, kAdd);
    for (int side = 0; sum != nullptr && side < 2; ++side) {
      Stage with = stage;
      Register residual = sum->operands[1 - side];
      peel(residual, kMul, with.residual_factor);
      peel(residual, kSub, with.residual_zero);
      with.residual = as_residual(residual);
      if (!with.residual) continue;
      value = sum->operands[side];
      stage = with;
      return;
    }
  }

  /// Returns whether it found the operation.
  bool peel_by_column(Register& value, ScalarOp op, ScaledEpilogue::ByColumn& operand) const {
    const Instruction* map = as_map(value, op);
    for (int side = 0; map != nullptr && side < (op == kSub ? 1 : 2); ++side) {
      operand.input = as_floats_by_column(map->operands[1 - side]);
      if (!operand.input) continue;
      value = map->operands[side];
      return true;
    }
    const Register result = value;
    peel(value, op, operand.constant);
    return value != result;
  }

  Stage peel_stage(Register& value, bool is_last) const {
    Stage stage;
    if (const std::optional<Activated> found = is_last ? std::nullopt : as_smooth_activation(value)) {
      stage.activation = found->activation;
      value = found->operand;
    }
    peel_clamp(value, stage);
    peel_residual(value, stage);
    if (!peel_by_column(value, kAdd, stage.shift) && peel_by_column(value, kSub, stage.shift)) {
      stage.shift.is_negated = stage.shift.input.has_value();
      stage.shift.constant = -stage.shift.constant;
    }
    peel_by_column(value, kMul, stage.scale);
    return stage;
  }

  const Program& program_;
};

}  // namespace

std::optional<ScaledEpilogue> recognise_scaled_epilogue(const Program& epilogue) {
  return ScaledRecogniser(epilogue).run();
}

}  // namespace temper::loop
