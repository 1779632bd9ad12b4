// Value range analysis: bounds that the elements of a tensor keep to, whatever the inputs are.
//
// Bounds start at constants, integer types, clamps, sigmoids and norms, and pass through arithmetic and GEMMs. They
// allow for rounding, and say nothing about NaN.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "ir/graph.h"

namespace temper::loop {

struct ValueRange {
  double low = -INFINITY;
  double high = INFINITY;

  double magnitude() const { return std::max(-low, high); }
};

/// For each value of a graph that is ready for fusion.
std::vector<ValueRange> find_value_ranges(const Graph& graph);

}  // namespace temper::loop
