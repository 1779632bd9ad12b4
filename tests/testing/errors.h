// Expecting a `temper::Error`.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>

#include "temper/error.h"

namespace temper::testing {

/// Matches a function that throws an error of this code with these words in its message.
inline auto fails_with(ErrorCode code, const std::string& words) {
  using ::testing::Property;
  return ::testing::Throws<Error>(
      ::testing::AllOf(Property(&Error::code, code), Property(&Error::what, ::testing::HasSubstr(words))));
}

/// `code: message` of the error that `action` throws, or "no error".
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return std::string(error_code_name(error.code())) + ": " + error.what();
  }
  return "no error";
}

}  // namespace temper::testing
