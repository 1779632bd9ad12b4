// An operator of planned graphs, through which steps read a concatenation that is still being written.
#pragma once

#include "ir/op.h"

namespace temper {

/// A tensor whose last axis has `length` elements, with the inputs side by side from `start` on, and zeros around them.
/// In a plan it is the memory of the `Concat` that has the same inputs at that place, so nothing may read the zeros.
struct PartialConcat {
  static constexpr std::string_view kName = "partial_concat";
  int64_t start = 0;
  int64_t length = 0;

  static void fields(auto& self, auto&& visit) {
    visit("start", self.start);
    visit("length", self.length);
  }
  Types infer(Inference& in) const;
  Value expand(Builder& b, const std::vector<Value>& inputs) const;
};

}  // namespace temper
