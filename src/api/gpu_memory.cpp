#include "temper/gpu_memory.h"

#include <mutex>

#include "backends/cuda/cuda_device.h"
#include "support/boundary.h"
#include "support/integers.h"

namespace temper {

class GpuMemory::State {
 public:
  explicit State(int ordinal) : location{Location::Kind::kCuda, ordinal} {}

  Device& device() {
    const std::scoped_lock lock(mutex_);
    if (!device_) device_ = open_cuda_device(location.index);
    return *device_;
  }

  /// Streams are kept, since each has pinned memory to stage copies in.
  std::unique_ptr<Stream> take_stream() {
    Device& gpu = device();
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return gpu.create_stream();
    std::unique_ptr<Stream> stream = std::move(idle_.back());
    idle_.pop_back();
    return stream;
  }

  void give_back(std::unique_ptr<Stream> stream) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(stream));
  }

  const Location location;

 private:
  std::mutex mutex_;
  std::shared_ptr<Device> device_;
  std::vector<std::unique_ptr<Stream>> idle_;
};

GpuMemory::GpuMemory(int ordinal) : state_(guarded([&] { return std::make_shared<State>(ordinal); })) {}

int GpuMemory::gpu_count() { return guarded(count_cuda_devices); }

Tensor GpuMemory::empty(DType dtype, const Tensor::Sizes& shape) const {
  return guarded([&] {
    const Memory memory = state_->device().allocate(checked_mul(checked_product(shape), dtype_size_bytes(dtype)));
    return Tensor::view(dtype, shape, memory.get(), state_->location, {}, memory);
  });
}

void GpuMemory::copy(const Tensor& from, const Tensor& to, std::optional<void*> stream) const {
  guarded([&] {
    const int64_t size_bytes = from.size_bytes();
    if (!from.is_dense() || !to.is_dense()) fail(Code::kInvalidArgument, "a copy needs dense tensors");
    if (size_bytes != to.size_bytes())
      fail(Code::kInvalidArgument, "{} bytes cannot be copied to a tensor of {}", size_bytes, to.size_bytes());
    if (from.location() != state_->location && to.location() != state_->location)
      fail(Code::kInvalidArgument, "neither tensor of the copy is on cuda:{}", state_->location.index);

    std::unique_ptr<Stream> queue = state_->take_stream();
    queue->redirect(stream ? std::optional(reinterpret_cast<std::uintptr_t>(*stream)) : std::nullopt);
    if (from.location().is_host()) {
      queue->upload(to.data(), from.data(), size_bytes);
    } else if (to.location().is_host()) {
      queue->download(to.data(), from.data(), size_bytes);
    } else {
      queue->copy(to.data(), from.data(), size_bytes);
    }
    queue->synchronize();
    state_->give_back(std::move(queue));
  });
}

}  // namespace temper
