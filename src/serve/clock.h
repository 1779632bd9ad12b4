// The clock of deadlines and statistics.
#pragma once

#include <algorithm>
#include <chrono>

namespace temper::serve {

using Clock = std::chrono::steady_clock;

/// At most a few months, so that adding it to the present cannot overflow.
inline Clock::duration duration_of(double seconds) {
  constexpr double kLongestSeconds = 1e7;
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(std::min(seconds, kLongestSeconds)));
}

}  // namespace temper::serve
