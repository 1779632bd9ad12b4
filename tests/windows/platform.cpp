#include "fake_gpu/platform.h"

#include <windows.h>

#include <array>

#include "support/fail.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/os/library.h"
#include "support/os/process.h"

namespace temper::testing {

int64_t page_size_bytes() { return 4096; }

std::byte* map_with_guard_page(int64_t size_bytes) {
  void* start = VirtualAlloc(nullptr, size_bytes + page_size_bytes(), MEM_RESERVE, PAGE_NOACCESS);
  TEMPER_CHECK(start != nullptr && VirtualAlloc(start, size_bytes, MEM_COMMIT, PAGE_READWRITE) == start);
  return static_cast<std::byte*>(start);
}

void unmap_with_guard_page(std::byte* start, int64_t /*size_bytes*/) { VirtualFree(start, 0, MEM_RELEASE); }

struct Coroutine::State {
  void* own = nullptr;
  void* caller = nullptr;
};

Coroutine::Coroutine(void (*body)()) : state_(std::make_unique<State>()) {
  const auto call = [](void* function) { reinterpret_cast<void (*)()>(function)(); };
  state_->own = CreateFiberEx(0, kStackBytes, 0, call, reinterpret_cast<void*>(body));
  TEMPER_CHECK(state_->own != nullptr);
}

Coroutine::~Coroutine() { DeleteFiber(state_->own); }

void Coroutine::resume() {
  state_->caller = IsThreadAFiber() ? GetCurrentFiber() : ConvertThreadToFiber(nullptr);
  SwitchToFiber(state_->own);
}

void Coroutine::suspend() { SwitchToFiber(state_->caller); }

// The compiler is a Linux program, for which Wine cannot wait. So the test watches a folder, and answers each NAME.cpp
// with NAME.dll and then NAME.log.
void* build_library(const std::string& source) {
  const std::filesystem::path folder = os::path_in_environment("FAKE_GPU_KERNELS").value();
  const auto file = [&](const char* extension) { return folder / text("{:016x}.{}", hash_text(source), extension); };
  replace_file(file("cpp"), std::array<std::string_view, 1>{source});
  while (!os::exists(file("log"))) Sleep(10);
  std::string failure;
  void* library = os::load_library(file("dll"), os::Binding::kNow, failure);
  if (library == nullptr) fail(Code::kInternal, "{}\n{}", failure, read_file(file("log")));
  return library;
}

}  // namespace temper::testing
