#include "backends/cuda/driver/nvrtc.h"

#include <nvrtc.h>

#include <array>
#include <memory>

#include "backends/cuda/driver/library.h"
#include "support/fail.h"

namespace temper::cuda {
namespace {

struct Nvrtc {
  const Library& library = open_library(LibraryId::kNvrtc);

#define TEMPER_LOAD(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.require(#name))
  TEMPER_LOAD(nvrtcCreateProgram);
  TEMPER_LOAD(nvrtcDestroyProgram);
  TEMPER_LOAD(nvrtcCompileProgram);
  TEMPER_LOAD(nvrtcGetProgramLogSize);
  TEMPER_LOAD(nvrtcGetProgramLog);
  TEMPER_LOAD(nvrtcGetCUBINSize);
  TEMPER_LOAD(nvrtcGetCUBIN);
  TEMPER_LOAD(nvrtcGetErrorString);
#undef TEMPER_LOAD

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail(Code::kDevice, "NVRTC failed: {}", nvrtcGetErrorString(result));
  }

  std::string log_of(nvrtcProgram program) const {
    std::size_t size_bytes = 0;
    check(nvrtcGetProgramLogSize(program, &size_bytes));
    std::string log(size_bytes, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    while (!log.empty() && (log.back() == '\0' || log.back() == '\n')) log.pop_back();
    return log;
  }
};

}  // namespace

std::string compile_with_nvrtc(const std::string& source, const std::string& target) {
  static const Nvrtc nvrtc;
  nvrtcProgram program = nullptr;
  nvrtc.check(nvrtc.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const auto destroy = [](nvrtcProgram* doomed) { nvrtc.nvrtcDestroyProgram(doomed); };
  const std::unique_ptr<nvrtcProgram, decltype(destroy)> owner(&program);

  const std::string architecture = "--gpu-architecture=" + target;
  // Diagnostics 177 and 550 are about names that go unused, which generated code is free to have.
  const std::array options = {architecture.c_str(), "--std=c++17", "--device-as-default-execution-space",
                              "--diag-suppress=177,550"};
  const nvrtcResult result = nvrtc.nvrtcCompileProgram(program, options.size(), options.data());
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    throw Error(Code::kUnsupported,
                text("NVRTC {} at {} cannot compile for {}", nvrtc.library.version, nvrtc.library.path, target))
        .add_note("install a release of NVRTC that knows this GPU");
  }
  if (result != NVRTC_SUCCESS) {
    fail(result == NVRTC_ERROR_COMPILATION ? Code::kInternal : Code::kDevice,
         "NVRTC {} could not compile a kernel for {} ({}):\n{}", nvrtc.library.version, target,
         nvrtc.nvrtcGetErrorString(result), nvrtc.log_of(program));
  }

  std::size_t size_bytes = 0;
  nvrtc.check(nvrtc.nvrtcGetCUBINSize(program, &size_bytes));
  std::string cubin(size_bytes, '\0');
  nvrtc.check(nvrtc.nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

}  // namespace temper::cuda
