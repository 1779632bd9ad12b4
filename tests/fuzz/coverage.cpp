// GCC reports coverage by calls, which libFuzzer does not take. It does read counters from a section of this name.
#include <cstddef>
#include <cstdint>

namespace {
constexpr std::size_t kCounters = 1 << 17;
__attribute__((used, section("__libfuzzer_extra_counters"))) std::uint8_t counters[kCounters];
}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the compiler and the linker name it.
extern "C" void __wrap___sanitizer_cov_trace_pc() {
  const auto address = reinterpret_cast<std::uintptr_t>(__builtin_return_address(0));
  counters[(address ^ (address >> 17)) % kCounters] = 1;
}
