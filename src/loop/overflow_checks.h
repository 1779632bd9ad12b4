// Deciding where a step checks for f16 overflow.
//
// Fused arithmetic is in f32, so a value can only overflow where a step stores it or casts it. Such a place gets a
// check on each side where the value may leave the range, and where an infinity would change a result. One that is only
// clamped, compared with a constant or put through a sigmoid changes none, and nor does a mask that becomes -inf.
//
// A step's GEMM gets a check too, whose result nothing reads. It is for a tactic that stores the GEMM as f16 before the
// epilogue, and is dead code to the others.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/checks.h"
#include "ir/graph.h"
#include "ir/ops.h"

namespace temper::loop {

/// A check reports only finite values. Where an infinity is to count too, it is first clamped to this.
inline constexpr double kBeyondF16 = 1 << 17;

/// The two ends of f16's range.
struct Sides {
  bool above = false;
  bool below = false;

  static constexpr Sides both() { return {true, true}; }
  bool any() const { return above || below; }
  Sides flipped() const { return {below, above}; }
  Sides operator|(Sides other) const { return {above || other.above, below || other.below}; }
  Sides operator&(Sides other) const { return {above && other.above, below && other.below}; }
};

/// For each value of a graph that is ready for fusion, the sides on which its overflow is a fault. There are none
/// unless Temper made it f16, and none that `find_value_ranges` rules out. A cast to f32 has those of
/// an operand whose check is deferred to it.
std::vector<Sides> find_harmful_overflows(const Graph& graph, const OverflowPolicy& policy);

/// The sides on which a value of that type may be finite and beyond the range, when a step loads it.
Sides excess_of_loaded(DType dtype);
/// The same for the result of an operator in registers, given that of each operand.
Sides excess_of_computed(const Op& op, DType dtype, std::span<const Sides> operands);

std::optional<Map> overflow_check(Sides sides);

}  // namespace temper::loop
