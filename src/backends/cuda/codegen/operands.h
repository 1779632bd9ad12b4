// The buffers and symbols of a loop program as one kernel parameter: a struct whose members all take 8 bytes.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/cuda/codegen/index_printer.h"
#include "backends/cuda/function.h"
#include "loop/program.h"

namespace temper::cuda {

/// Operands whose symbols have values.
class BoundOperands {
 public:
  /// Adds the struct as the next parameter.
  void add_to(KernelArguments& kernel_arguments, const Arguments& arguments) const;
  /// Has that input read from `address`, whatever the arguments say.
  void fix_input(int input, const void* address) { fixed_inputs_[input] = address; }

 private:
  friend class Operands;
  std::vector<int> inputs_;
  std::map<int, const void*> fixed_inputs_;
  int output_count_ = 0;
  bool has_status_ = false;
  Ints symbol_values_;
};

class Operands {
 public:
  explicit Operands(const loop::Program& program);

  struct Member {
    std::string type;
    std::string name;
  };
  /// The inputs that are read, as `in0`; the outputs, as `out0`; the symbols, as `size0`; and `status` if there are
  /// checks.
  const std::vector<Member>& members() const { return members_; }
  /// Knows the symbols by those names.
  IndexPrinter index_printer() const;

  BoundOperands bind(const Bindings& bindings) const;

 private:
  std::vector<int> inputs_;
  int output_count_;
  bool has_status_;
  std::vector<Dim> symbols_;
  std::vector<Member> members_;
};

}  // namespace temper::cuda
