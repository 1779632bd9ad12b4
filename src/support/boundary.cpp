#include "support/boundary.h"

#include <algorithm>
#include <new>
#include <stdexcept>

#include "support/os/system.h"

namespace temper {

void rethrow_as_error() {
  try {
    throw;
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    fail(Code::kOutOfMemory, "out of host memory");
  } catch (const std::length_error&) {
    fail(Code::kOutOfMemory, "out of host memory: a size is beyond what can be allocated");
  } catch (const std::filesystem::filesystem_error& error) {
    fail(Code::kFile, "{}", error.what());
  } catch (const std::exception& error) {
    fail(Code::kInternal, "unexpected failure: {}", error.what());
  }
}

std::string printable(std::string_view name) {
  std::string quoted = quote(name);
  const auto separators = os::kIsWindows ? std::count(name.begin(), name.end(), '\\') : 0;
  return !name.empty() && quoted.size() == name.size() + separators + 2 ? std::string(name) : quoted;
}

}  // namespace temper
