// Arithmetic on `Dim`s throws once an expression has too many parts. Work that is optional can then be left undone.
#pragma once

#include <optional>

#include "support/fail.h"

namespace temper {

/// What `work` gives, which is an optional, or nothing if that takes too large an expression.
template <class Work>
auto unless_too_large(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.code() != Code::kUnsupported) throw;
    return std::nullopt;
  }
}

}  // namespace temper
