// Everything that reads bytes from outside, as functions for a fuzzer. Each either returns or throws.
#pragma once

#include <span>
#include <string_view>

namespace temper::testing {

struct FuzzTarget {
  std::string_view name;
  void (*run)(std::string_view bytes);
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace temper::testing
