// The loop program: the one form in which both back ends get everything that is not a GEMM.
//
//   for each point of the parallel axes:
//     for each reduction, in order: for each point of the reduced axes: ...
//     stores, inside a last loop over the reduced axes if their offsets depend on them
//
// The code is straight-line SSA. Addresses are `Dim`s over the axes' variables and the graph's symbols, so one program
// serves every shape. No load or store leaves its buffer if its guards are honoured.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/dim.h"
#include "ir/ops/primitives.h"

namespace temper::loop {

struct Axis {
  Dim variable;  ///< A `Dim::index`.
  Dim extent;
};

/// The position of an instruction in `Program::code`, standing for its result.
using Register = int;

struct Instruction {
  enum class Kind : std::uint8_t {
    kConstant,     ///< `float_value` or `int_value`, by type.
    kIndex,        ///< `index` as an i64.
    kInRange,      ///< A bool: whether all `guards` hold.
    kLoad,         ///< Element `index` of input `buffer`, plus the i64 in `operands[0]` if there is one.
                   ///< Where a guard fails, nothing is read and the result is zero.
    kAccumulator,  ///< In an epilogue: the GEMM's value at this point.
    kMap,          ///< `op` of `operands`. A cast is from the operand's type to `dtype`. A check reports the
                   ///< number `int_value`, which is the position of its node in the step's body.
    kNarrow,       ///< Rounds the operand to the narrow float or sub-byte integer type `narrow`, and widens it again.
    kReduce,       ///< `combine` of the operand over all the reduced axes.
  };
  Kind kind = Kind::kConstant;
  /// Never a narrow float or a sub-byte integer: loads widen those to f32, i8 or u8, and stores narrow them.
  DType dtype = DType::kF32;
  std::vector<Register> operands;
  /// Whether the result can differ along the reduced axes. That of a reduction does not.
  bool is_inner = false;

  ScalarOp op = ScalarOp::kAdd;
  Combine combine = Combine::kSum;
  DType narrow = DType::kF16;
  int buffer = 0;
  Dim index;
  std::vector<Dim> guards;  ///< Each must be at least 0.
  double float_value = 0;
  int64_t int_value = 0;
};

struct Store {
  int buffer = 0;  ///< An output.
  Dim index;
  Register value = 0;
  bool is_inner = false;  ///< Done for each point of the reduced axes.
};

struct Buffer {
  DType dtype = DType::kF32;
  Dim span_elements;  ///< Every access is below this.
};

struct Program {
  std::vector<Buffer> inputs;   ///< The step's, in order. Some may go unread.
  std::vector<Buffer> outputs;  ///< They overlap no input.
  /// Outermost first. Axes of extent 1 are dropped, and neighbours that every access treats as one are merged.
  std::vector<Axis> parallel;
  std::vector<Axis> reduced;
  std::vector<Instruction> code;
  std::vector<Store> stores;

  std::string str() const;
};

bool is_check(const Instruction& instruction);
bool has_checks(const Program& program);

/// The graph's symbols that the program mentions, sorted by name: the parameters of a kernel.
std::vector<Dim> free_symbols(const Program& program);

/// The program for given values of those symbols, simplified again.
Program specialise(const Program& program, const Bindings& bindings);

}  // namespace temper::loop
