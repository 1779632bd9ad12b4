#include "fake_gpu/platform.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "support/fail.h"

namespace temper::testing {

int64_t page_size_bytes() { return sysconf(_SC_PAGESIZE); }

std::byte* map_with_guard_page(int64_t size_bytes) {
  void* start = mmap(nullptr, size_bytes + page_size_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  TEMPER_CHECK(mprotect(start, size_bytes, PROT_READ | PROT_WRITE) == 0);
  return static_cast<std::byte*>(start);
}

void unmap_with_guard_page(std::byte* start, int64_t size_bytes) { munmap(start, size_bytes + page_size_bytes()); }

struct Coroutine::State {
  ucontext_t own{};
  ucontext_t caller{};
  std::array<std::byte, kStackBytes> stack;
};

Coroutine::Coroutine(void (*body)()) : state_(std::make_unique_for_overwrite<State>()) {
  getcontext(&state_->own);
  state_->own.uc_stack = {.ss_sp = state_->stack.data(), .ss_size = kStackBytes};
  makecontext(&state_->own, body, 0);
}

Coroutine::~Coroutine() = default;

void Coroutine::resume() { swapcontext(&state_->caller, &state_->own); }

void Coroutine::suspend() { swapcontext(&state_->own, &state_->caller); }

void* build_library(const std::string& source) {
  std::string folder = (std::filesystem::temp_directory_path() / "temper-kernel-XXXXXX").string();
  TEMPER_CHECK(mkdtemp(folder.data()) != nullptr);
  std::ofstream(folder + "/kernel.cpp") << source;
  const std::string command = text(
      "cd '{}' && '{}' -std=c++17 -w -pipe -fno-exceptions -fno-gnu-unique -fvisibility=hidden -fsanitize=alignment "
      "-fsanitize-undefined-trap-on-error -fPIC -shared -nostdlib -include '{}' kernel.cpp -o kernel.so 2>log",
      folder, TEMPER_HOST_COMPILER, TEMPER_CUDA_SHIM);
  // NOLINTNEXTLINE(concurrency-mt-unsafe, cert-env33-c)
  void* library = std::system(command.c_str()) == 0 ? dlopen((folder + "/kernel.so").c_str(), RTLD_LAZY) : nullptr;
  std::string log;
  std::getline(std::ifstream(folder + "/log"), log, '\0');
  std::filesystem::remove_all(folder);
  if (library == nullptr) fail(Code::kInternal, "a kernel does not build for the host:\n{}", log);
  return library;
}

}  // namespace temper::testing
