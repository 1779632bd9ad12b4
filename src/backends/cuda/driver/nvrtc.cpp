#include "backends/cuda/driver/nvrtc.h"

#include <atomic>
#include <memory>

#include "backends/cuda/driver/nvrtc_call.h"
#include "backends/cuda/driver/nvrtc_worker.h"
#include "backends/cuda/gpu_info.h"
#include "support/fail.h"
#include "support/log.h"
#include "support/parallel.h"

namespace temper::cuda {
namespace {

// NVRTC holds a process-wide lock for a third of a compilation, so this many at once seldom wait for each other.
constexpr int kMostCompilationsInProcess = 2;

const Library& nvrtc_for(int architecture) {
  const bool is_old = architecture < kOldestForCuda13;
  const Library& library = is_old ? open_nvrtc_12() : open_library(LibraryId::kNvrtc);
  if (library.is_open()) return library;
  if (!is_old) fail(Code::kDevice, "{}", library.failure);
  fail(Code::kDevice, "sm_{} needs the NVRTC of CUDA 12, since CUDA 13 dropped Pascal and Volta, but {}", architecture,
       library.failure);
}

/// Null if the library was deployed without the worker, or this process may not start others.
std::shared_ptr<NvrtcWorker> start_nvrtc_worker(const Library& nvrtc) {
  try {
    return std::make_shared<NvrtcWorker>(nvrtc);
  } catch (const Error& error) {
    static std::atomic<bool> has_told = false;
    if (!has_told.exchange(true)) log(LogLevel::kInfo, "GPU kernels compile on fewer cores: {}", error.what());
    return nullptr;
  }
}

}  // namespace

void require_nvrtc_for(int architecture) { nvrtc_for(architecture); }

std::string compile_with_nvrtc(const std::string& source, const std::string& target) {
  static std::atomic<int> in_process = 0;
  const Library& nvrtc = nvrtc_for(std::stoi(target.substr(target.find('_') + 1)));
  std::shared_ptr<void>* const slot = slot_of_job_thread();
  if (slot == nullptr || !*slot) {
    const bool is_crowded = ++in_process > kMostCompilationsInProcess;
    const std::unique_ptr<std::atomic<int>, decltype([](std::atomic<int>* count) { --*count; })> leave(&in_process);
    if (slot != nullptr && is_crowded) *slot = start_nvrtc_worker(nvrtc);
    if (slot == nullptr || !*slot) return call_nvrtc(nvrtc, source, target);
  }
  return static_cast<NvrtcWorker*>(slot->get())->compile(nvrtc, source, target);
}

}  // namespace temper::cuda
