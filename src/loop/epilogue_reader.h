// The questions that are asked of an epilogue's program to tell whether a hand-written kernel can do it.
#pragma once

#include <optional>

#include "loop/problem.h"
#include "loop/program.h"

namespace temper::loop {

class EpilogueReader {
 public:
  /// The other operand of an operation with a constant, and that constant.
  struct WithConstant {
    Register operand;
    double constant;
  };
  struct Clamp {
    Register operand;
    double low;
    double high;
  };
  struct Activated {
    Register operand;
    SimpleEpilogue::Activation activation;
  };

  explicit EpilogueReader(const Program& program) : program_(program) {}

  /// If there is one store, of evenly spaced rows of adjacent columns.
  std::optional<Dim> output_row_stride() const;

  const Instruction* as_map(Register value, ScalarOp op) const;
  /// The constant is a float and no NaN. It is the second operand of a subtraction or a division.
  std::optional<WithConstant> with_constant(Register value, ScalarOp op) const;
  std::optional<Clamp> as_clamp(Register value) const;
  /// Any activation but a ReLU or a clamp.
  std::optional<Activated> as_smooth_activation(Register value) const;

  /// The input, if the value is read from a dense one with an element for each column.
  std::optional<int> as_column_input(Register value, DType dtype) const;
  /// The same, with an element for each of the GEMM's.
  std::optional<int> as_full_input(Register value, DType dtype) const;

 private:
  const Dim& extent(int axis) const { return program_.parallel[axis].extent; }
  Dim coordinate(int axis) const;
  Dim offset_with(const Dim& row_stride) const;
  std::optional<int> as_input(Register value, DType dtype, const Dim& index, const Dim& count) const;

  const Program& program_;
};

}  // namespace temper::loop
