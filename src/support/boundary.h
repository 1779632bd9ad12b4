// The edge of the API, where every failure becomes a `temper::Error`.
#pragma once

#include <filesystem>
#include <string>

#include "support/fail.h"

namespace temper {

/// Called in a `catch` block: throws the current exception as an `Error` if it is one of the standard library's.
[[noreturn]] void rethrow_as_error();

template <class Body>
decltype(auto) guarded(Body&& body) {
  try {
    return body();
  } catch (const std::exception&) {
    rethrow_as_error();
  }
}

/// A name as it is if that is safe on a terminal, and else quoted.
std::string printable(std::string_view name);

/// `guarded`, with the path in front of any error.
template <class Body>
decltype(auto) about_file(const std::filesystem::path& path, Body&& body) {
  return at_place([&] { return printable(path.string()); }, [&]() -> decltype(auto) { return guarded(body); });
}

}  // namespace temper
