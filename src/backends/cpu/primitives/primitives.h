// The primitives that are not loop programs.
#pragma once

#include <memory>

#include "backends/cpu/host.h"
#include "ir/ops/choose_tokens.h"
#include "ir/ops/dft.h"
#include "ir/ops/recurrence.h"

namespace temper::cpu {

/// An input with its sizes known.
struct Operand {
  DType dtype = DType::kF32;
  Ints shape;

  int64_t element_count() const { return checked_product(shape); }
};
using Operands = std::vector<Operand>;

std::unique_ptr<Launch> bind_scatter(const Host& host, const Scatter& op, const Operands& inputs);
std::unique_ptr<Launch> bind_scan(const Host& host, const Scan& op, const Operand& input);
std::unique_ptr<Launch> bind_sort(const Host& host, const Sort& op, const Operand& input, const Bindings& bindings);
std::unique_ptr<Launch> bind_suppress(const Host& host, const Suppress& op, const Operand& boxes,
                                      const Bindings& bindings);
std::unique_ptr<Launch> bind_dft(const Host& host, const Dft& op, const Operand& input, const Bindings& bindings);
std::unique_ptr<Launch> bind_choose_tokens(const Host& host, const Operands& inputs);
std::unique_ptr<Kernel> compile_recurrence(const Host& host, const Recurrence& op, const Problem& problem);

}  // namespace temper::cpu
