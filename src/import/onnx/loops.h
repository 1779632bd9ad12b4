// Building a loop from a function that builds one iteration (a `Trip`).
#pragma once

#include <functional>

#include "import/onnx/item.h"

namespace temper::onnx {

struct Trip {
  Items states;
  Items collected;  ///< Tensors.
  Value go_on;      ///< Null for "yes".
};

/// It is called again whenever a state turns out to change its size or its kind, and once a trip if the loop is
/// unrolled.
using TripBuilder = std::function<Trip(Builder& b, Value number, const Items& states)>;

struct LoopLimits {
  Value max_trips;  ///< Null for no limit.
  Value condition;  ///< Null for true.
  int unroll_up_to = 8;
};

/// Gives the last states, and each collected value stacked along a new first axis.
Trip build_loop(Builder& b, const LoopLimits& limits, Items states, const TripBuilder& build_trip);

}  // namespace temper::onnx
