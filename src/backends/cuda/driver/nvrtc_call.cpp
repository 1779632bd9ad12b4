#include "backends/cuda/driver/nvrtc_call.h"

#include <nvrtc.h>

#include <memory>
#include <utility>
#include <vector>

#include "support/fail.h"

namespace temper::cuda {
namespace {

struct Nvrtc {
  const Library& library;

#define TEMPER_LOAD(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.require(#name))
  TEMPER_LOAD(nvrtcCreateProgram);
  TEMPER_LOAD(nvrtcDestroyProgram);
  TEMPER_LOAD(nvrtcCompileProgram);
  TEMPER_LOAD(nvrtcGetProgramLogSize);
  TEMPER_LOAD(nvrtcGetProgramLog);
  TEMPER_LOAD(nvrtcGetCUBINSize);
  TEMPER_LOAD(nvrtcGetCUBIN);
  TEMPER_LOAD(nvrtcGetPTXSize);
  TEMPER_LOAD(nvrtcGetPTX);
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

std::string call_nvrtc(const Library& library, const std::string& source, const std::string& target) {
  const Nvrtc nvrtc{library};
  nvrtcProgram program = nullptr;
  nvrtc.check(nvrtc.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const auto destroy = [&nvrtc](nvrtcProgram* doomed) { nvrtc.nvrtcDestroyProgram(doomed); };
  const std::unique_ptr<nvrtcProgram, decltype(destroy)> owner(&program, destroy);

  const std::string architecture = "--gpu-architecture=" + target;
  // Diagnostics 177 and 550 are about names that go unused, which generated code is free to have.
  std::vector options = {architecture.c_str(), "--std=c++17", "--device-as-default-execution-space",
                         "--diag-suppress=177,550"};
  const std::pair release(std::stoi(library.version), std::stoi(library.version.substr(library.version.find('.') + 1)));
  if (release.first >= 13) options.push_back("--minimal");  // It takes 15% off the front end's time.
  // Temper keeps compiled kernels itself. To use the driver's cache as well, each worker would start the driver.
  if (release >= std::pair(12, 9)) options.push_back("--no-cache");
  const nvrtcResult result = nvrtc.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result == NVRTC_ERROR_INVALID_OPTION) {
    throw Error(Code::kUnsupported, text("NVRTC {} at {} cannot compile for {}", library.version, library.path, target))
        .add_note("install a release of NVRTC that knows this GPU");
  }
  if (result != NVRTC_SUCCESS) {
    fail(result == NVRTC_ERROR_COMPILATION ? Code::kInternal : Code::kDevice,
         "NVRTC {} could not compile a kernel for {} ({}):\n{}", library.version, target,
         nvrtc.nvrtcGetErrorString(result), nvrtc.log_of(program));
  }

  const bool is_ptx = target.starts_with("compute_");
  std::size_t size_bytes = 0;
  nvrtc.check((is_ptx ? nvrtc.nvrtcGetPTXSize : nvrtc.nvrtcGetCUBINSize)(program, &size_bytes));
  std::string code(size_bytes, '\0');
  nvrtc.check((is_ptx ? nvrtc.nvrtcGetPTX : nvrtc.nvrtcGetCUBIN)(program, code.data()));
  return code;
}

}  // namespace temper::cuda
