// The library's entry points, and the devices that it offers: each NVIDIA GPU, or if there is none the CPU.
#include <algorithm>
#include <span>

#include "onnxruntime/gpu_tensors.h"
#include "onnxruntime/provider.h"
#include "temper/export.h"
#include "temper/gpu_memory.h"

namespace temper::ort {
namespace {

using HardwareList = std::span<const OrtHardwareDevice* const>;

constexpr const char* kDeviceKey = "device";

/// ONNX Runtime misses the GPUs of many containers, and numbers them otherwise than CUDA. So its entry only says what
/// kind of device this is, and the CPU's stands in if there is no better one.
const OrtHardwareDevice* hardware_for(HardwareList found, bool is_gpu) {
  auto best = std::ranges::find_if(found, [&](const OrtHardwareDevice* device) {
    return is_gpu && api().HardwareDevice_Type(device) == OrtHardwareDeviceType_GPU &&
           api().HardwareDevice_VendorId(device) == kNvidiaVendorId;
  });
  if (best == found.end()) best = std::ranges::find(found, OrtHardwareDeviceType_CPU, api().HardwareDevice_Type);
  if (best == found.end()) throw Error(ErrorCode::kDevice, "ONNX Runtime has found no CPU");
  return *best;
}

Owned<OrtKeyValuePairs> one_pair(const char* key, const std::string& value) {
  OrtKeyValuePairs* pairs = nullptr;
  api().CreateKeyValuePairs(&pairs);
  api().AddKeyValuePair(pairs, key, value.c_str());
  return {pairs, api().ReleaseKeyValuePairs};
}

OrtEpDevice* offer_device(OrtEpFactory* factory, HardwareList found, std::optional<int> gpu) {
  const std::string ordinal = std::to_string(gpu.value_or(0));
  OrtEpDevice* device = nullptr;
  check(ep_api().CreateEpDevice(factory, hardware_for(found, gpu.has_value()),
                                one_pair(kDeviceKey, gpu ? "cuda:" + ordinal : "cpu").get(),
                                one_pair("device_id", ordinal).get(), &device));
  if (gpu) {
    const OrtAllocator& allocator = gpu_allocator(*gpu);
    check(ep_api().EpDevice_AddAllocatorInfo(device, allocator.Info(&allocator)));
  }
  return device;
}

OrtStatus* list_devices(OrtEpFactory* factory, const OrtHardwareDevice* const* hardware, std::size_t hardware_count,
                        OrtEpDevice** devices, std::size_t capacity, std::size_t* count) noexcept {
  return status_of([&] {
    const HardwareList found(hardware, hardware_count);
    const int gpu_count = GpuMemory::gpu_count();
    *count = std::min<std::size_t>(std::max(gpu_count, 1), capacity);
    for (int index = 0; index < static_cast<int>(*count); ++index)
      devices[index] = offer_device(factory, found, gpu_count > 0 ? std::optional(index) : std::nullopt);
  });
}

OrtStatus* create_provider(OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const* metadata,
                           std::size_t count, const OrtSessionOptions* session, const OrtLogger* logger,
                           OrtEp** provider) noexcept {
  return status_of([&] {
    if (count != 1) throw Error(ErrorCode::kInvalidArgument, "a session of Temper's runs on one device");
    *provider = new Provider(read_settings(session, api().GetKeyValue(metadata[0], kDeviceKey)), *logger);
  });
}

OrtStatus* create_allocator(OrtEpFactory*, const OrtMemoryInfo* memory, const OrtKeyValuePairs*,
                            OrtAllocator** allocator) noexcept {
  return status_of(
      [&] { *allocator = &gpu_allocator(location_of(ep_api().MemoryInfo_GetMemoryDevice(memory)).index); });
}

OrtStatus* create_data_transfer(OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
  return status_of([&] { *transfer = GpuMemory::gpu_count() > 0 ? &gpu_data_transfer() : nullptr; });
}

OrtEpFactory make_factory() {
  static const std::string release(version());
  OrtEpFactory factory{.ort_version_supported = kApiVersion};
  factory.GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "Temper"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return release.c_str(); };
  factory.GetSupportedDevices = list_devices;
  factory.CreateEp = create_provider;
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
  factory.CreateAllocator = create_allocator;
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = create_data_transfer;
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace temper::ort

extern "C" TEMPER_API OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base,
                                                   const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                                   std::size_t capacity, std::size_t* count) {
  if (!temper::ort::connect(*base))
    return base->GetApi(1)->CreateStatus(ORT_NOT_IMPLEMENTED, "Temper's provider needs ONNX Runtime 1.23 or later");
  return temper::ort::status_of([&] {
    *count = 0;
    if (capacity > 0) factories[(*count)++] = new OrtEpFactory(temper::ort::make_factory());
  });
}

extern "C" TEMPER_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete factory;
  return nullptr;
}
