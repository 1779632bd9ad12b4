// A plain interpreter of loop programs. It takes every freedom that a back end may take, and checks every access.
#pragma once

#include <vector>

#include "ir/reference/evaluate.h"
#include "loop/program.h"

namespace temper::testing {

struct ProgramRun {
  Tensors outputs;              ///< Flat, and zero where nothing was stored.
  std::vector<int64_t> stored;  ///< For each output, how many elements were.
};

/// Throws if an access leaves its buffer or an element is stored twice. An epilogue takes its accumulator, in the order
/// of its axes, from `product`.
ProgramRun interpret(const loop::Program& program, const Tensors& inputs, const Bindings& bindings,
                     const Tensor& product = {});

}  // namespace temper::testing
