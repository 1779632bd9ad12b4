// Linear resizing, for every format and for camera frames. They differ only in where they put the new elements.
#pragma once

#include <array>
#include <variant>
#include <vector>

#include "ir/builder.h"

namespace temper {

/// The two source elements around each new one, along one axis.
struct LinearAxis {
  int axis = 0;
  Dim size;
  /// Expressions in `Reindex::position(axis)`, which become part of a kernel's addresses; or vectors, which are
  /// clamped.
  std::array<std::variant<Dim, Value>, 2> neighbours;
  Value share;  ///< Of the second. It is f32, and lies along `axis`.
};

/// `places` are f32 and lie along `axis`, in a tensor of the source's rank. Source element `i` is at place `i`.
LinearAxis linear_axis_at(int axis, Value places);

/// Each new element is computed straight from the source, so the whole is one loop. `x` is of a float type.
Value resize_linear(Value x, const std::vector<LinearAxis>& axes);

}  // namespace temper
