// Common cases of `Reindex`. They keep their own names so that passes can recognise them.
#pragma once

#include "ir/ops/primitives.h"

namespace temper {

/// Axis `i` of the result is axis `order[i]` of the input.
struct Transpose {
  static constexpr std::string_view kName = "transpose";
  Axes order;

  static void fields(auto& self, auto&& visit) { visit("order", self.order); }
  Types infer(Inference& in) const;
};

/// Repeats axes of size 1. The input has the rank of `shape`, or rank 0. A symbolic size may turn out to be 1.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;

  static void fields(auto& self, auto&& visit) { visit("shape", self.shape); }
  Types infer(Inference& in) const;
};

/// `out[i...] = x[starts + steps * i...]`. Whoever makes the node guarantees that this stays inside `x`.
struct Slice {
  static constexpr std::string_view kName = "slice";
  Shape shape;
  std::vector<Dim> starts;
  std::vector<Dim> steps;

  static void fields(auto& self, auto&& visit) {
    visit("shape", self.shape);
    visit("starts", self.starts);
    visit("steps", self.steps);
  }
  Types infer(Inference& in) const;
};

/// A transpose, broadcast, slice or reindex of a tensor of shape `input`, as a reindex. Nothing for other operators.
std::optional<Reindex> as_reindex(const Op& op, const Shape& input);

}  // namespace temper
