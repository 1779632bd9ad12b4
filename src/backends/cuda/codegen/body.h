// Printing the instructions of a loop program for one point, or one group of lanes. Register 3 becomes the variable
// `r3`, which is an array if it varies by lane. Loops, reductions and the values of axes are the caller's business.
//
// A `Body` knows which registers are in scope. A copy of it stands for a nested block.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/codegen/index_printer.h"
#include "backends/cuda/codegen/lanes.h"
#include "backends/cuda/codegen/scalar_code.h"
#include "backends/cuda/codegen/writer.h"
#include "loop/problem.h"

namespace temper::cuda {

using Registers = std::vector<loop::Register>;

/// A load whose address depends on no other instruction, so it can be issued at any time.
bool is_direct_load(const loop::Instruction& instruction);
/// Whether it is a direct load of one of the problem's constants, which no earlier kernel can be writing.
bool is_constant_load(const Problem& problem, const loop::Instruction& instruction);

/// The `x` of `check_overflow(min(max(x, -kBeyondF16), kBeyondF16))`. That check fails if `x` rounds to an infinity or
/// is one, and otherwise gives `x`, so the clamp need not be computed.
std::optional<loop::Register> checked_for_infinity(const loop::Program& program, const loop::Instruction& check);

Registers stored_registers(const std::vector<loop::Store>& stores);

class Body {
 public:
  /// All three arguments must outlive this object.
  Body(const Lanes& lanes, const IndexPrinter& index, Writer& out);

  /// What `roots` need that is not in scope, in order. The operands of reductions are not entered.
  Registers missing(const Registers& roots) const;
  /// Prints the instructions that `missing` gives. An accumulator is read from the array `accumulators`.
  void compute(const Registers& roots);
  /// `place`, if there is one, names the first element to be written in the stead of the output's own.
  void store(const loop::Store& store, std::string_view place = {});
  /// Leaves this check, which is of a stored value, to the caller.
  void omit_check(loop::Register check) { omitted_check_ = check; }

  /// Records that the caller has declared the register.
  void define(loop::Register value) { is_defined_[value] = true; }
  bool is_defined(loop::Register value) const { return is_defined_[value]; }
  /// Such as `f32 name[8]`.
  std::string declaration(loop::Register value, std::string_view name) const;
  /// The register at `lane`.
  std::string operator[](loop::Register value) const;
  /// What to put before a statement on the register so that it is done for each of its lanes.
  std::string for_its_lanes(loop::Register value) const;
  std::string for_all_lanes() const;

  /// A load has two halves. `fetch` prints the first, which reads memory into a variable of `fetched_type`. After
  /// `use_fetched`, computing the register only widens that.
  std::string fetched_type(loop::Register load) const;
  void fetch(loop::Register load, const std::string& into) const;
  void use_fetched(loop::Register load, std::string from) { fetched_[load] = std::move(from); }

 private:
  const loop::Instruction& at(loop::Register value) const { return lanes_->program().code[value]; }
  bool is_fetched_vector_of_bytes(loop::Register value) const;
  void compute_load(loop::Register load);
  void print_check(loop::Register check);
  bool is_checked_after_store(loop::Register value) const;
  void print_store(const loop::Store& store, std::string_view place);
  std::string expression(loop::Register value) const;

  const Lanes* lanes_;
  const IndexPrinter* index_;
  Writer* out_;
  std::vector<Accuracy> accuracies_;
  std::vector<bool> is_defined_;
  std::map<loop::Register, std::string> fetched_;
  std::optional<loop::Register> omitted_check_;
};

}  // namespace temper::cuda
