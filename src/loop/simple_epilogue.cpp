#include "loop/simple_epilogue.h"

#include <utility>

#include "loop/epilogue_reader.h"

namespace temper::loop {
namespace {

using Activation = SimpleEpilogue::Activation;

class SimpleRecogniser : EpilogueReader {
 public:
  SimpleRecogniser(const Program& program, DType dtype) : EpilogueReader(program), program_(program), dtype_(dtype) {}

  std::optional<SimpleEpilogue> run() {
    const std::optional<Dim> row_stride = output_row_stride();
    if (!row_stride || program_.outputs[0].dtype != dtype_) return std::nullopt;
    if (!match_sum(before_activation(program_.stores[0].value)) || !has_accumulator_) return std::nullopt;
    simple_.output_row_stride = *row_stride;
    return simple_;
  }

 private:
  Register before_activation(Register value) {
    const auto found = [&](Activation activation, Register operand) {
      simple_.activation = activation;
      return operand;
    };
    if (const auto clamp = as_clamp(value)) {
      simple_.clamp_low = clamp->low;
      simple_.clamp_high = clamp->high;
      return found(Activation::kClamp, clamp->operand);
    }
    if (const auto max = with_constant(value, ScalarOp::kMax); max && max->constant == 0) {
      return found(Activation::kRelu, max->operand);
    }
    if (const auto smooth = as_smooth_activation(value)) return found(smooth->activation, smooth->operand);
    return value;
  }

  // A sum, in any order, that has each of the GEMM, a bias and a residual at most once.
  bool match_sum(Register value) {
    if (const Instruction* sum = as_map(value, ScalarOp::kAdd)) {
      return match_sum(sum->operands[0]) && match_sum(sum->operands[1]);
    }
    if (program_.code[value].kind == Instruction::Kind::kAccumulator) return !std::exchange(has_accumulator_, true);
    const auto claim = [](std::optional<int>& role, std::optional<int> input) { return !role && (role = input); };
    return claim(simple_.bias, as_column_input(value, dtype_)) || claim(simple_.residual, as_full_input(value, dtype_));
  }

  const Program& program_;
  DType dtype_;
  SimpleEpilogue simple_;
  bool has_accumulator_ = false;
};

}  // namespace

std::optional<SimpleEpilogue> recognise_simple_epilogue(const Program& epilogue, DType gemm) {
  return SimpleRecogniser(epilogue, gemm).run();
}

}  // namespace temper::loop
