// Run-time checks: making it an error, when the engine runs, that data is no valid index or divisor.
//
// `Gather`, `Scatter` and integer division have a harmless result for any operand. An importer puts one of these before
// them where its format makes such an operand an error. What is known at once needs no node, and what depends only on
// sizes becomes a `ShapeCheck`.
#pragma once

#include <set>
#include <string>

#include "ir/builder.h"

namespace temper {

/// Which f16 tensors a plan watches for overflow: all but those that the model itself computes in f16, where an
/// infinity is what its framework gives too.
struct OverflowPolicy {
  std::set<std::string> native_layers;
};

bool is_check(const Op& op);

/// The same integers, perhaps as i64. They must be from `first` to `last`, both included.
Value checked_index(Builder& b, Value indices, const Dim& first, const Dim& last);
/// The same for positions on an axis of that size.
Value checked_index(Builder& b, Value indices, const Dim& size);
/// `Builder::take`, of indices that must be on the axis.
Value checked_take(Builder& b, Value x, Value indices, int axis);

/// The same values. If they are integers, none may be zero.
Value checked_divisor(Builder& b, Value divisor);

/// Whether the operands of this check are known, and pass it.
bool provably_passes(ScalarOp check, const Values& operands);

}  // namespace temper
