#include "temper/devices.h"

#include "backends/cuda/cuda_device.h"
#include "backends/open_device.h"
#include "compiler/load.h"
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

std::string strict_build_device(const std::string& request) {
  return guarded([&] {
    std::string device = strict_device(request);
    if (!device.starts_with("cuda")) return device;
    for (const cuda::Library& library : describe_cuda().libraries)
      if (!library.is_open()) fail(Code::kDevice, "--strict needs every library of the GPU, but {}", library.failure);
    return device;
  });
}

}  // namespace temper
