// How exactly each instruction of a program must be computed, and the roundings to bytes that have a cheaper form.
#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/codegen/scalar_code.h"
#include "loop/program.h"

namespace temper::cuda {

/// `cast(clamp(round(source) + zero_point, low, high))`, from f32 to i8 or u8.
struct ByteRounding {
  loop::Register source = 0;
  int zero_point = 0;
  int low = 0;
  int high = 0;
};
std::optional<ByteRounding> as_byte_rounding(const loop::Program& program, loop::Register value);

/// The f32, if the store is of one that is clamped to the whole range of E4M3 or u8, and rounded to that.
std::optional<loop::Register> as_saturating_store(const loop::Program& program, const loop::Store& store);

/// The f32, if `value` is its maximum with zero.
std::optional<loop::Register> before_relu(const loop::Program& program, loop::Register value);

/// A stored `min(max(operand, 0), cap)` of f16, such as a ReLU6. Rounding keeps order, so it can be clamped afterwards.
struct CappedRelu {
  loop::Register operand = 0;
  double cap = 0;
};
std::optional<CappedRelu> as_capped_relu(const loop::Program& program, const loop::Store& store);

/// By register.
std::vector<Accuracy> needed_accuracies(const loop::Program& program);

}  // namespace temper::cuda
