// How a kernel reports a check that failed: it stores one word, which is zero until then, and goes on.
// `backends/cuda/device/checks.cuh` must use the same bit layout.
#pragma once

#include <algorithm>
#include <cstdint>

namespace temper {

struct StatusWord {
  static constexpr int kCheckBits = 16;
  /// An operand of this magnitude or more is reported as this.
  static constexpr std::int64_t kLargestOperand = (std::int64_t{1} << (63 - kCheckBits)) - 1;

  int check = 0;  ///< The position of its node in the step's body.
  std::int64_t operand = 0;

  std::uint64_t pack() const {
    return static_cast<std::uint64_t>(std::clamp(operand, -kLargestOperand, kLargestOperand)) << kCheckBits |
           static_cast<std::uint16_t>(check + 1);
  }
  static StatusWord unpack(std::uint64_t word) {
    return {static_cast<std::uint16_t>(word) - 1, static_cast<std::int64_t>(word) >> kCheckBits};
  }
};

}  // namespace temper
