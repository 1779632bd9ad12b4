#include "loop/simple_epilogue.h"

#include <cmath>
#include <utility>

#include "loop/program_writer.h"

namespace temper::loop {
namespace {

using Kind = Instruction::Kind;
using Activation = SimpleEpilogue::Activation;

class Recogniser {
 public:
  Recogniser(const Program& program, DType dtype) : program_(program), dtype_(dtype) {}

  std::optional<SimpleEpilogue> run() {
    if (program_.stores.size() != 1 || program_.outputs[0].dtype != dtype_) return std::nullopt;
    const Store& store = program_.stores[0];
    if (!match_rows(store.index) || !match_sum(before_activation(store.value)) || !has_product_) return std::nullopt;
    return simple_;
  }

 private:
  // The other operand of an operation with a constant, and that constant.
  struct WithConstant {
    Register operand;
    double constant;
  };

  const Dim& extent(int axis) const { return program_.parallel[axis].extent; }
  Dim coordinate(int axis) const { return extent(axis) == 1 ? Dim(0) : program_.parallel[axis].variable; }
  Dim offset_with(const Dim& row_stride) const {
    return (coordinate(0) * extent(1) + coordinate(1)) * row_stride + coordinate(2);
  }

  bool match_rows(const Dim& index) {
    simple_.output_row_stride = extent(2);
    const Dim outer = extent(1) == 1 ? coordinate(0) : coordinate(1);
    if (!outer.is_constant()) {
      const std::optional<Linear> linear = linear_in(index, outer);
      if (!linear || varies_along(linear->coefficient, program_.parallel)) return false;
      simple_.output_row_stride = linear->coefficient;
    }
    return index == offset_with(simple_.output_row_stride);
  }

  const Instruction* as_map(Register value, ScalarOp op) const {
    const Instruction& instruction = program_.code[value];
    return instruction.kind == Kind::kMap && instruction.op == op ? &instruction : nullptr;
  }

  std::optional<WithConstant> with_constant(Register value, ScalarOp op) const {
    const Instruction* map = as_map(value, op);
    for (int side = 0; map != nullptr && side < 2; ++side) {
      const Instruction& other = program_.code[map->operands[1 - side]];
      if (other.kind != Kind::kConstant || !is_float(other.dtype) || std::isnan(other.float_value)) continue;
      return WithConstant{map->operands[side], other.float_value};
    }
    return std::nullopt;
  }

  std::optional<Register> before_clamp(Register value) {
    for (const bool is_min_last : {true, false}) {
      const auto last = with_constant(value, is_min_last ? ScalarOp::kMin : ScalarOp::kMax);
      const auto first =
          last ? with_constant(last->operand, is_min_last ? ScalarOp::kMax : ScalarOp::kMin) : std::nullopt;
      if (!first) continue;
      const double low = is_min_last ? first->constant : last->constant;
      const double high = is_min_last ? last->constant : first->constant;
      if (low > high) continue;
      simple_.clamp_low = low;
      simple_.clamp_high = high;
      return first->operand;
    }
    return std::nullopt;
  }

  std::optional<Register> before_silu(Register value) const {
    const Instruction* product = as_map(value, ScalarOp::kMul);
    for (int side = 0; product != nullptr && side < 2; ++side) {
      const Instruction* sigmoid = as_map(product->operands[1 - side], ScalarOp::kSigmoid);
      if (sigmoid != nullptr && sigmoid->operands[0] == product->operands[side]) return product->operands[side];
    }
    return std::nullopt;
  }

  Register before_activation(Register value) {
    const auto found = [&](Activation activation, Register operand) {
      simple_.activation = activation;
      return operand;
    };
    if (const auto operand = before_clamp(value)) return found(Activation::kClamp, *operand);
    if (const auto operand = before_silu(value)) return found(Activation::kSilu, *operand);
    if (const auto max = with_constant(value, ScalarOp::kMax); max && max->constant == 0) {
      return found(Activation::kRelu, max->operand);
    }
    if (const auto* map = as_map(value, ScalarOp::kGelu)) return found(Activation::kGelu, map->operands[0]);
    if (const auto* map = as_map(value, ScalarOp::kGeluTanh)) return found(Activation::kGeluTanh, map->operands[0]);
    if (const auto* map = as_map(value, ScalarOp::kSigmoid)) return found(Activation::kSigmoid, map->operands[0]);
    return value;
  }

  // A sum, in any order, that has each of the product, a bias and a residual at most once.
  bool match_sum(Register value) {
    if (const Instruction* sum = as_map(value, ScalarOp::kAdd)) {
      return match_sum(sum->operands[0]) && match_sum(sum->operands[1]);
    }
    const Instruction& term = program_.code[value];
    if (term.kind == Kind::kAccumulator) return !std::exchange(has_product_, true);
    if (term.kind != Kind::kLoad || !term.guards.empty() || !term.operands.empty()) return false;

    const Buffer& buffer = program_.inputs[term.buffer];
    const auto claim = [&](std::optional<int>& role, const Dim& index, const Dim& count) {
      if (role || buffer.dtype != dtype_ || term.index != index || buffer.span_elements != count) return false;
      role = term.buffer;
      return true;
    };
    return claim(simple_.bias, coordinate(2), extent(2)) ||
           claim(simple_.residual, offset_with(extent(2)), extent(0) * extent(1) * extent(2));
  }

  const Program& program_;
  DType dtype_;
  SimpleEpilogue simple_;
  bool has_product_ = false;
};

}  // namespace

std::optional<SimpleEpilogue> recognise_simple_epilogue(const Program& epilogue, DType product) {
  return Recogniser(epilogue, product).run();
}

}  // namespace temper::loop
