// Throwing errors. The code that detects a fault states the facts; callers add the place on the way out.
#pragma once

#include <fmt/base.h>

#include <string>
#include <utility>

#include "support/text.h"
#include "temper/error.h"

namespace temper {

using Code = ErrorCode;

[[noreturn]] void throw_error(Code code, fmt::string_view pattern, fmt::format_args arguments);
[[noreturn]] void throw_broken_invariant(const char* condition, const char* file, int line);

template <class... Args>
[[noreturn]] void fail(Code code, fmt::format_string<Args...> pattern, Args&&... args) {
  throw_error(code, pattern.get(), fmt::make_format_args(args...));
}

/// Runs `body`. An error from it gets `place()` in front; the place is only worked out then.
template <class Place, class Body>
decltype(auto) at_place(Place&& place, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (Error& error) {
    error.add_place(std::forward<Place>(place)());
    throw;
  }
}

}  // namespace temper

/// States one of our own invariants. It is checked in every build, and throws `kInternal`: it never aborts.
#define TEMPER_CHECK(condition) \
  ((condition) ? void() : ::temper::throw_broken_invariant(#condition, __FILE_NAME__, __LINE__))
