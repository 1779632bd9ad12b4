#include "temper/devices.h"

#include "backends/cuda/cuda_device.h"
#include "backends/open_device.h"
#include "plan/planner.h"
#include "support/boundary.h"

namespace temper {

SystemInfo describe_system() {
  return guarded([] {
    const CudaReport found = describe_cuda();
    const std::shared_ptr<Device> processor = open_device("cpu");
    SystemInfo machine{.cpu_name = processor->name(),
                       .cpu_fingerprint = processor->fingerprint(),
                       .gpu_failure = found.failure,
                       .timing_cache = default_timing_cache()};
    for (const cuda::GpuInfo& gpu : found.gpus) machine.gpus.push_back({gpu.name, gpu.architecture, gpu.memory_bytes});
    for (const cuda::Library& library : found.libraries)
      machine.libraries.push_back({library.name, library.path, library.version, library.is_open(), library.failure});
    return machine;
  });
}

bool has_nvidia_gpu() { return guarded(has_nvidia_hardware); }

std::optional<int> current_gpu() { return guarded(current_cuda_ordinal); }

}  // namespace temper
