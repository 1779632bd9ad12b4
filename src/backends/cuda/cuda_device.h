// The CUDA back end as the rest of Temper sees it. Nothing here needs CUDA's headers.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/driver/library.h"
#include "backends/cuda/gpu_info.h"
#include "backends/device.h"

namespace temper {

namespace cuda {
class Gpu;
}

/// Throws `kDevice`, with the reason, if there is no driver or no such GPU.
std::shared_ptr<Device> open_cuda_device(int ordinal);
/// The first GPU. A Pascal or Volta card without CUDA 12's NVRTC counts as one that cannot be used.
std::shared_ptr<Device> open_default_cuda_device();

/// A device for untuned plans for a GPU that is not here: 87 stands for sm_87. It has no memory and no streams.
/// It is for the major version of CUDA whose NVRTC is found first, unless `cuda_version` names one.
std::shared_ptr<Device> open_cuda_target(int architecture, int cuda_version = 0);

std::shared_ptr<Device> make_cuda_device(std::shared_ptr<const cuda::Gpu> gpu);

/// Whether the machine has an NVIDIA GPU at all, usable or not.
bool has_nvidia_hardware();

/// That of the GPU whose context is current on this thread, if there is one.
std::optional<int> current_cuda_ordinal();

/// Zero if there is no driver, or it does not work.
int count_cuda_devices();

struct CudaReport {
  std::vector<cuda::GpuInfo> gpus;  ///< By ordinal.
  std::string failure;              ///< Why no GPU was found, if there is none.
  std::vector<cuda::Library> libraries;
};

/// For `temper doctor`. It opens every library, and does not throw for what is missing.
CudaReport describe_cuda();

}  // namespace temper
