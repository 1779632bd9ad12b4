// The entry points of libFuzzer: `fuzz --target=NAME [its own options] CORPUS`.
//
// Undefined behaviour and internal errors do not end a run. The first input to show each is written to the current
// folder, and the exit status is 1.
#include <sys/mman.h>
#include <sys/time.h>

#include <cctype>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <set>
#include <string>

#include "fuzz/mutate.h"
#include "fuzz/targets.h"
#include "support/boundary.h"
#include "support/fail.h"
#include "temper/log.h"

namespace {

// Of the processor, so that a busy machine raises no alarm.
constexpr int kMostSeconds = 20;
// A valid model may ask for any amount of memory, so the fuzzer plays a small machine.
constexpr std::size_t kLargestMappingBytes = 32 << 20;

const temper::testing::FuzzTarget* target = nullptr;
std::string_view input;
int fault_count = 0;

/// Equal for messages that differ only in names and numbers.
std::size_t kind_of(std::string_view message) {
  std::size_t hash = 0;
  bool is_quoted = false;
  for (const unsigned char c : message) {
    if (c == '"') is_quoted = !is_quoted;
    if (!is_quoted && std::islower(c) != 0) hash = hash * 31 + c;
  }
  return hash;
}

void keep_faulty_input() {
  const std::string name = temper::text("{}-fault-{:016x}", target->name, std::hash<std::string_view>()(input));
  std::ofstream(name, std::ios::binary) << input;
  std::fprintf(stderr, "fault: the input is kept as %s\n", name.c_str());
  ++fault_count;
}

void note_error(const temper::Error& error) {
  static std::set<std::size_t> internal_kinds;
  if (error.code() != temper::Code::kInternal || !internal_kinds.insert(kind_of(error.what())).second) return;
  std::fprintf(stderr, "internal error: %s\n", error.what());
  keep_faulty_input();
}

void limit_processor_time(int seconds) {
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): libFuzzer and the sanitizers name these.
extern "C" {

#pragma GCC visibility push(default)
void __ubsan_on_report() { keep_faulty_input(); }
const char* __ubsan_default_options() { return "print_stacktrace=1"; }
const char* __asan_default_options() {
  return "allocator_may_return_null=1:malloc_context_size=4:quarantine_size_mb=32";
}
#pragma GCC visibility pop

void* __real_mmap(void* address, std::size_t size_bytes, int protection, int flags, int file, off_t offset);
void* __wrap_mmap(void* address, std::size_t size_bytes, int protection, int flags, int file, off_t offset) {
  return size_bytes > kLargestMappingBytes ? MAP_FAILED
                                           : __real_mmap(address, size_bytes, protection, flags, file, offset);
}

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
  std::signal(SIGPROF, [](int) { std::abort(); });
  std::atexit([] {
    if (fault_count > 0) std::_Exit(1);
  });
  return 0;
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  input = {reinterpret_cast<const char*>(data), size};
  limit_processor_time(kMostSeconds);
  try {
    temper::guarded([] { target->run(input); });
  } catch (const temper::Error& error) {
    note_error(error);
  }
  limit_processor_time(0);
  return 0;
}

std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t capacity, unsigned seed) {
  if (seed % 4 == 0) return LLVMFuzzerMutate(data, size, capacity);
  const auto mutate_bytes = [](std::string& bytes) {
    const std::size_t old_size = bytes.size();
    bytes.resize(old_size + 16);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), old_size, bytes.size()));
  };
  const std::string changed = temper::testing::mutate({reinterpret_cast<char*>(data), size}, seed, mutate_bytes);
  return changed.copy(reinterpret_cast<char*>(data), capacity);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
