#include "tensorrt/addresses.h"

#include <dlfcn.h>

#include <atomic>
#include <cstring>

#include "temper/devices.h"

namespace temper::tensorrt {
namespace {

/// Gives the `CUresult`, or -1 if the driver is not loaded.
template <class... Arguments>
int call_driver(const char* name, Arguments... arguments) {
  static std::atomic<void*> driver = nullptr;
  if (driver == nullptr) driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto function = driver != nullptr ? reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name)) : nullptr;
  return function != nullptr ? function(arguments...) : -1;
}

enum class Memory : uint8_t { kHost, kGpu, kManaged };

Memory memory_at(const void* address) {
  constexpr int kMemoryType = 2;  // Of `CUpointer_attribute`.
  constexpr int kIsManaged = 8;
  constexpr unsigned kOnDevice = 2;  // Of `CUmemorytype`.
  const auto attribute = [&](int which) {
    unsigned value = 0;
    return call_driver("cuPointerGetAttribute", &value, which, address) == 0 ? value : 0;
  };
  if (attribute(kMemoryType) != kOnDevice) return Memory::kHost;
  return attribute(kIsManaged) != 0 ? Memory::kManaged : Memory::kGpu;
}

}  // namespace

std::string current_device() {
  const std::optional<int> gpu = current_gpu();
  return gpu.value_or(0) != 0 ? text("cuda:{}", *gpu) : "auto";
}

Location location_of(const void* address, const Location& device, std::string_view name) {
  if (address == nullptr) return device;
  const Memory memory = memory_at(address);
  if (memory == Memory::kGpu && device.is_host()) {
    throw Error(Code::kInvalidArgument,
                text("tensor {} is in the memory of a GPU, but the engine runs on the CPU", quote(name)))
        .add_note("`temper doctor` says why the GPU cannot be used");
  }
  return memory == Memory::kHost ? Location() : device;
}

Tensor copy_to_host(DType dtype, const Sizes& shape, const void* address) {
  const Tensor copy = Tensor::empty(dtype, shape);
  const auto size_bytes = static_cast<size_t>(copy.size_bytes());
  if (size_bytes == 0) return copy;
  if (address == nullptr) fail(Code::kInvalidArgument, "the address of a tensor is null");
  if (memory_at(address) == Memory::kHost) {
    std::memcpy(copy.data(), address, size_bytes);
  } else if (const int result = call_driver("cuMemcpyDtoH_v2", copy.data(), address, size_bytes); result != 0) {
    fail(Code::kDevice, "copying {} bytes from the GPU failed with CUDA error {}", size_bytes, result);
  }
  return copy;
}

void record_event(cudaEvent_t event, cudaStream_t stream) {
  if (const int result = call_driver("cuEventRecord", event, stream); result > 0)
    fail(Code::kDevice, "recording the event failed with CUDA error {}", result);
}

}  // namespace temper::tensorrt
