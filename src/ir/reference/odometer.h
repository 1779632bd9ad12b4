// Walking over every position of a shape in row-major order, while keeping an offset into each of several operands.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "support/integers.h"

namespace temper::reference {

class Odometer {
 public:
  /// `strides` has a list for each operand, with an entry for each axis of `shape`.
  explicit Odometer(Ints shape, std::vector<Ints> strides = {});

  bool done() const { return done_; }
  void next();

  const Ints& position() const { return position_; }
  const Ints& offsets() const { return offsets_; }

 private:
  Ints shape_;
  std::vector<Ints> strides_;
  Ints position_;
  Ints offsets_;
  bool done_;
};

/// Consecutive positions, along which each operand moves by a fixed step.
struct Run {
  static constexpr int64_t kLongest = 512;
  int64_t first = 0;  ///< The row-major number of the first position.
  int64_t length = 0;
  Ints offsets;
  Ints steps;
};

/// Covers `shape` in row-major order with runs that are as long as the strides and `Run::kLongest` allow.
void for_each_run(const Ints& shape, const std::vector<Ints>& strides, const std::function<void(const Run&)>& visit);

/// The strides with which a dense tensor of shape `operand` repeats to fill `shape`.
Ints broadcast_strides(const Ints& operand, const Ints& shape);

}  // namespace temper::reference
