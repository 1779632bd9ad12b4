// Clocks that the standard library lacks.
#pragma once

#include <chrono>
#include <ctime>

namespace temper::os {

/// A steady clock that ticks only every few milliseconds, and so takes a fifth of the time to read.
std::chrono::nanoseconds coarse_time();

/// In the user's time zone. Thread-safe.
std::tm local_time();

}  // namespace temper::os
