// Telling libFuzzer that an input has reached something.
#pragma once

#include <cstddef>

namespace temper::testing {

/// An input that gives a new value is kept, as one that reaches new code is.
void count_feature(std::size_t hash);

}  // namespace temper::testing
