// What the fake GPU needs of the operating system. tests/windows has the other implementation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace temper::testing {

int64_t page_size_bytes();

/// So many bytes of whole pages, followed by a page that cannot be touched.
std::byte* map_with_guard_page(int64_t size_bytes);
void unmap_with_guard_page(std::byte* start, int64_t size_bytes);

/// A function with a stack of its own. It never returns, but suspends itself.
class Coroutine {
 public:
  static constexpr std::size_t kStackBytes = 128 << 10;

  explicit Coroutine(void (*body)());
  ~Coroutine();
  void resume();
  void suspend();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Compiles C++ behind shim.cuh into a library, and loads that. Throws with the compiler's output if that fails.
void* build_library(const std::string& source);

}  // namespace temper::testing
