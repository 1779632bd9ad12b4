#include "onnxruntime/gpu_tensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <tuple>

#include "temper/gpu_memory.h"

namespace temper::ort {
namespace {

/// Keeps freed blocks. The driver's calls take longer than a small network, and a run replays its CUDA graph only if it
/// gets the same addresses again. A block goes back only to the thread that freed it, since work that another provider
/// has queued on that thread's stream may still use it.
class GpuAllocator : public OrtAllocator {
 public:
  explicit GpuAllocator(int ordinal) : OrtAllocator{.version = kApiVersion}, memory(ordinal) {
    check(api().CreateMemoryInfo_V2("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidiaVendorId, ordinal,
                                    OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator, &info_));
    // As from ONNX Runtime's own allocators, a failure is an exception, which it turns into a status.
    Alloc = [](OrtAllocator* self, std::size_t size) { return static_cast<GpuAllocator*>(self)->allocate(size); };
    Free = [](OrtAllocator* self, void* address) { static_cast<GpuAllocator*>(self)->release(address); };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const GpuAllocator*>(self)->info_;
    };
  }

  const GpuMemory memory;

 private:
  using IdleBlock = std::tuple<std::thread::id, std::size_t, void*>;

  // Idle blocks may add up to this much, or to twice the most that was in use.
  static constexpr std::size_t kIdleAllowanceBytes = 256 << 20;

  /// At most an eighth more, so that runs of nearby sizes share blocks.
  static std::size_t block_size(std::size_t size_bytes) {
    const std::size_t step = std::max<std::size_t>(std::bit_floor(size_bytes) / 8, 512);
    return (size_bytes + step - 1) / step * step;
  }

  void* allocate(std::size_t size_bytes) {
    if (size_bytes == 0) return nullptr;
    const std::size_t size = block_size(size_bytes);
    const std::thread::id thread = std::this_thread::get_id();
    const std::scoped_lock lock(mutex_);
    void* address = nullptr;
    const auto found = idle_.lower_bound({thread, size, nullptr});
    if (found != idle_.end() && std::get<0>(*found) == thread && std::get<1>(*found) == size) {
      address = std::get<2>(idle_.extract(found).value());
      idle_bytes_ -= size;
    } else {
      const Tensor block = new_block(size);
      address = block.data();
      blocks_.emplace(address, block);
    }
    used_bytes_ += size;
    peak_bytes_ = std::max(peak_bytes_, used_bytes_);
    return address;
  }

  Tensor new_block(std::size_t size_bytes) {
    if (idle_bytes_ > std::max(kIdleAllowanceBytes, 2 * peak_bytes_)) free_idle_blocks();
    try {
      return memory.empty(DType::kU8, {static_cast<std::int64_t>(size_bytes)});
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kOutOfMemory || idle_.empty()) throw;
      free_idle_blocks();
      return new_block(size_bytes);
    }
  }

  void free_idle_blocks() {
    for (const auto& [thread, size, address] : idle_) blocks_.erase(address);
    idle_.clear();
    idle_bytes_ = 0;
  }

  void release(void* address) {
    if (address == nullptr) return;
    const std::scoped_lock lock(mutex_);
    const auto size = static_cast<std::size_t>(blocks_.at(address).size_bytes());
    idle_.emplace(std::this_thread::get_id(), size, address);
    idle_bytes_ += size;
    used_bytes_ -= size;
  }

  OrtMemoryInfo* info_ = nullptr;
  std::mutex mutex_;
  std::map<void*, Tensor> blocks_;
  std::set<IdleBlock> idle_;
  std::size_t idle_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
};

GpuAllocator& allocator_of(int ordinal) {
  static std::mutex mutex;
  static auto& allocators = *new std::map<int, GpuAllocator>;
  const std::scoped_lock lock(mutex);
  return allocators.try_emplace(ordinal, ordinal).first->second;
}

bool is_host(const OrtMemoryDevice* device) {
  return ep_api().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
}

/// Older CPU-only wheels give no vendor to a tensor that is bound as "cuda".
bool may_be_cuda(const OrtMemoryDevice* device) {
  const std::uint32_t vendor = ep_api().MemoryDevice_GetVendorId(device);
  return ep_api().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
         (vendor == kNvidiaVendorId || vendor == 0);
}

bool can_copy(const OrtDataTransferImpl*, const OrtMemoryDevice* from, const OrtMemoryDevice* to) noexcept {
  return may_be_cuda(from) ? is_host(to) || may_be_cuda(to) : is_host(from) && may_be_cuda(to);
}

Tensor bytes_of(const OrtValue* value) {
  return Tensor::view(DType::kU8, {static_cast<std::int64_t>(ask(api().GetTensorSizeInBytes, value))},
                      const_cast<void*>(ask(api().GetTensorData, value)),
                      location_of(ep_api().Value_GetMemoryDevice(value)));
}

OrtStatus* copy_tensors(OrtDataTransferImpl*, const OrtValue** from, OrtValue** to, OrtSyncStream** streams,
                        std::size_t count) noexcept {
  return status_of([&] {
    for (std::size_t index = 0; index < count; ++index) {
      const bool has_stream = streams != nullptr && streams[index] != nullptr;
      copy_tensor(bytes_of(from[index]), bytes_of(to[index]),
                  has_stream ? api().SyncStream_GetHandle(streams[index]) : per_thread_stream());
    }
  });
}

}  // namespace

void* per_thread_stream() { return reinterpret_cast<void*>(std::uintptr_t{2}); }

OrtAllocator& gpu_allocator(int ordinal) { return allocator_of(ordinal); }

OrtDataTransferImpl& gpu_data_transfer() {
  static OrtDataTransferImpl transfer{.ort_version_supported = kApiVersion,
                                      .Release = [](OrtDataTransferImpl*) noexcept {},
                                      .CanCopy = can_copy,
                                      .CopyTensors = copy_tensors};
  return transfer;
}

void copy_tensor(const Tensor& from, const Tensor& to, void* stream) {
  if (from.size_bytes() == 0) return;
  const Location gpu = from.location().is_host() ? to.location() : from.location();
  if (gpu.is_host()) {
    std::memcpy(to.data(), from.data(), from.size_bytes());
  } else {
    allocator_of(gpu.index).memory.copy(from, to, stream);
  }
}

}  // namespace temper::ort
