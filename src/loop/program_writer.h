// Writing a loop program. Equal instructions become one, guards that provably hold go, and so does dead code.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "loop/program.h"

namespace temper::loop {

/// The type of the registers that hold elements of `dtype`.
DType register_type(DType dtype);

/// Whether `dim` mentions the variable of one of the axes.
bool varies_along(const Dim& dim, const std::vector<Axis>& axes);

/// An arbitrary but repeatable order of lists of expressions.
std::strong_ordering compare_forms(const std::vector<Dim>& a, const std::vector<Dim>& b);

class ProgramWriter {
 public:
  /// `frame` has the buffers and the axes; its code and stores are ignored.
  explicit ProgramWriter(Program frame);

  const Program& program() const { return program_; }
  DType dtype(Register value) const { return program_.code[value].dtype; }

  /// Works out `is_inner`. The result may be a register that is already there.
  Register add(Instruction instruction);

  /// `value` has one element.
  Register constant(const Tensor& value);
  Register zero(DType dtype);
  Register integer(int64_t value);
  Register index(const Dim& value);
  Register in_range(std::vector<Dim> guards);
  Register load(int buffer, const Dim& index, std::vector<Dim> guards, std::optional<Register> extra = {});
  Register accumulator(DType dtype);
  /// Not for casts.
  Register map(ScalarOp op, std::vector<Register> operands);
  /// To any type: the result is rounded to it, and held in its `register_type`.
  Register cast(Register value, DType dtype);
  Register bitcast(Register value, DType dtype);
  Register reduce(Combine combine, Register value);
  void store(int buffer, const Dim& index, Register value, bool is_inner);

  /// Hands over the program, without the code that no store needs.
  Program finish();

 private:
  struct Order {
    bool operator()(const Instruction& a, const Instruction& b) const;
  };

  Register intern(Instruction instruction);
  Register add_guarded(Instruction instruction);
  std::optional<Register> without_select(const Instruction& select) const;
  bool is_extent_guard(const Dim& guard) const;

  Program program_;
  bool has_empty_reduction_ = false;
  std::map<Instruction, Register, Order> numbers_;
};

using DimRewrite = std::function<Dim(const Dim&)>;
using InstructionRewrite = std::function<std::optional<Register>(ProgramWriter&, const Instruction&)>;

/// Writes the code of `program` again inside `frame`, with each index and guard passed through `rewrite`. An
/// instruction for which `replace` gives a register is left out.
Program rewritten(const Program& program, Program frame, const DimRewrite& rewrite,
                  const InstructionRewrite& replace = {});

/// The program's buffers and axes, without its code.
Program frame_of(const Program& program);

/// Visits each index and guard.
void for_each_address(const Program& program, const std::function<void(const Dim&)>& visit);

}  // namespace temper::loop
