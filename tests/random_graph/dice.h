// Random choices that are the same with every standard library.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "ir/type.h"

namespace temper::testing {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  int between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool one_in(int odds) { return between(1, odds) == 1; }
  std::uint64_t seed() { return engine_(); }

  template <class T>
  T pick(const std::vector<T>& items) {
    return items[between(0, count_of(items) - 1)];
  }

  Axes order(int rank) {
    Axes axes = axis_range(0, rank);
    for (int at = 1; at < rank; ++at) std::swap(axes[at], axes[between(0, at)]);
    return axes;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace temper::testing
