// One GPU as tactics see it: its description, its memory and its compiler. Thread-safe, and always held by a
// `shared_ptr`, which whatever it hands out shares.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/gpu_info.h"
#include "backends/device.h"

namespace temper::cuda {

/// Turns self-contained CUDA source into what the driver loads. `target` is such as "sm_90a" or "compute_75".
using Compiler = std::function<std::string(const std::string& source, const std::string& target)>;

/// The test mode "run as another GPU": the architecture in `TEMPER_RUN_AS`, such as sm_75, or zero. It is a variable
/// and not an option because it must hold for every engine of a test suite, through any API and in child processes.
int requested_run_as();

class Module;

class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  /// Works in the device's primary context, which it shares with other users of CUDA in the process.
  Gpu(const Driver& driver, int ordinal, Compiler compiler, int run_as = requested_run_as());
  /// A GPU that is not here. Kernels compile for it, but nothing runs.
  Gpu(GpuInfo info, Compiler compiler);

  const GpuInfo& info() const { return info_; }
  bool is_present() const { return driver_ != nullptr; }
  int ordinal() const { return ordinal_; }
  /// Throws `kDevice` unless the GPU is present.
  const Driver& driver() const;
  const Compiler& compiler() const { return compiler_; }

  /// Throws `kOutOfMemory`.
  Memory allocate(int64_t size_bytes) const;
  /// A copy on the device, complete on return: for a kernel's packed weights. Null if the GPU is not present.
  Memory upload(const void* from_host, int64_t size_bytes) const;

  /// The module that `key` stands for, which is loaded once however many kernels use it.
  std::shared_ptr<const Module> module(std::uint64_t key,
                                       const std::function<std::shared_ptr<const Module>()>& load) const;

  /// Other threads prepare kernels while one is timed. Their slow calls hold locks in the driver, and so would delay
  /// the timed launches. They take the first of these, and whoever times takes the second.
  std::shared_lock<std::shared_mutex> between_timings() const;
  std::unique_lock<std::shared_mutex> alone_for_timing() const;

  /// Makes the GPU's context current on this thread while it lives, and permits allocation although some stream is
  /// being captured. `Launch::run` is always called inside one; `compile`, `bind` and destructors make their own
  /// before they call the driver or a library.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) noexcept;
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Driver* driver_;
    bool pushed_ = false;
    CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

 private:
  GpuInfo info_;
  Compiler compiler_;
  const Driver* driver_ = nullptr;
  int ordinal_ = 0;
  CUcontext context_ = nullptr;
  mutable std::shared_mutex timing_mutex_;
  mutable std::mutex turnstile_;  // So that a stream of uploads cannot starve a timing.
  mutable std::mutex modules_mutex_;
  mutable std::map<std::uint64_t, std::weak_ptr<const Module>> modules_;
};

/// Asks the driver, without starting a context. Throws `kDevice` if there is no such GPU.
GpuInfo query_gpu(const Driver& driver, int ordinal, int run_as = requested_run_as());
int count_gpus(const Driver& driver);

/// Where `stream`, which a CUDA device made, sends its work just now.
CUstream native_stream(Stream& stream);

inline CUdeviceptr device_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace temper::cuda
