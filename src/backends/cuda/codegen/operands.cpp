#include "backends/cuda/codegen/operands.h"

#include <set>

#include "backends/cuda/codegen/scalar_code.h"

namespace temper::cuda {

void BoundOperands::add_to(KernelArguments& kernel_arguments, const Arguments& arguments) const {
  kernel_arguments.add(arguments.outputs[0]);
  for (int output = 1; output < output_count_; ++output) {
    kernel_arguments.add_member(device_address(arguments.outputs[output]));
  }
  for (const int input : inputs_) {
    const auto fixed = fixed_inputs_.find(input);
    kernel_arguments.add_member(device_address(fixed != fixed_inputs_.end() ? fixed->second : arguments.inputs[input]));
  }
  for (const int64_t value : symbol_values_) kernel_arguments.add_member(value);
  if (has_status_) kernel_arguments.add_member(device_address(arguments.status));
}

Operands::Operands(const loop::Program& program)
    : output_count_(count_of(program.outputs)),
      has_status_(has_checks(program)),
      symbols_(loop::free_symbols(program)) {
  TEMPER_CHECK(output_count_ > 0);
  std::set<int> read;
  for (const loop::Instruction& instruction : program.code) {
    if (instruction.kind == loop::Instruction::Kind::kLoad) read.insert(instruction.buffer);
  }
  inputs_.assign(read.begin(), read.end());

  for (int output = 0; output < output_count_; ++output) {
    members_.push_back({text("{}*", element_type(program.outputs[output].dtype)), text("out{}", output)});
  }
  for (const int input : inputs_) {
    members_.push_back({text("const {}*", element_type(program.inputs[input].dtype)), text("in{}", input)});
  }
  for (int symbol = 0; symbol < count_of(symbols_); ++symbol) members_.push_back({"i64", text("size{}", symbol)});
  if (has_status_) members_.push_back({"u64*", "status"});
}

IndexPrinter Operands::index_printer() const {
  IndexPrinter printer;
  for (int i = 0; i < count_of(symbols_); ++i) {
    printer.define(symbols_[i], fits_in_int(symbols_[i]) ? text("int(size{})", i) : text("size{}", i));
  }
  return printer;
}

BoundOperands Operands::bind(const Bindings& bindings) const {
  BoundOperands bound;
  bound.inputs_ = inputs_;
  bound.output_count_ = output_count_;
  bound.has_status_ = has_status_;
  for (const Dim& symbol : symbols_) bound.symbol_values_.push_back(symbol.evaluate(bindings));
  return bound;
}

}  // namespace temper::cuda
