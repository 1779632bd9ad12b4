// The entry points of libFuzzer: `fuzz --target=NAME [its own options] CORPUS`.
#include <cctype>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "api/boundary.h"
#include "fuzz/targets.h"
#include "support/fail.h"
#include "temper/log.h"

namespace {

// GCC reports coverage by calls, which libFuzzer does not take. It does read counters from this section.
constexpr std::size_t kCounters = 1 << 17;
__attribute__((used, section("__libfuzzer_extra_counters"))) std::uint8_t counters[kCounters];

const temper::testing::FuzzTarget* target = nullptr;

// A new kind of error is progress too, and the only sign of it in a build that reports no coverage.
void count_outcome(std::string_view message) {
  std::size_t hash = 0;
  bool is_quoted = false;
  for (const unsigned char c : message) {
    if (c == '"') is_quoted = !is_quoted;
    if (!is_quoted && std::islower(c) != 0) hash = hash * 31 + c;
  }
  counters[hash % kCounters] = 1;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the compiler and libFuzzer name these.
extern "C" {

void __wrap___sanitizer_cov_trace_pc() {
  const auto address = reinterpret_cast<std::uintptr_t>(__builtin_return_address(0));
  ++counters[(address ^ (address >> 17)) % kCounters];
}
void __sanitizer_cov_trace_cmpf(float, float) {}
void __sanitizer_cov_trace_cmpd(double, double) {}

int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  for (const temper::testing::FuzzTarget& each : temper::testing::fuzz_targets()) {
    for (int i = 1; i < *argc; ++i) {
      if ((*argv)[i] == temper::text("--target={}", each.name)) target = &each;
    }
  }
  if (target == nullptr) {
    std::fputs("name a target of tests/fuzz/targets.cpp with --target=NAME\n", stderr);
    std::exit(2);
  }
  temper::set_log_level(temper::LogLevel::kError);
  return 0;
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    temper::guarded([&] { target->run({reinterpret_cast<const char*>(data), size}); });
    count_outcome("");
  } catch (const temper::Error& error) {
    if (error.code() == temper::Code::kInternal) {
      std::fprintf(stderr, "internal error: %s\n", error.what());
      std::abort();
    }
    count_outcome(error.what());
  }
  return 0;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
