#include "backends/cuda/stream/staging.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/cpu/thread_pool.h"
#include "support/integers.h"
#include "support/parallel.h"

namespace temper::cuda {
namespace {

// Even one image is copied in overlapping parts, and a part takes longer than the two calls that send it.
constexpr int64_t kLeastPartBytes = 256 << 10;
constexpr int64_t kMostPartBytes = 2 << 20;
// On an H200, 62 MB take 2.3 ms with 4 threads and 1.7 with 8; the bus alone takes 1.2.
constexpr int kMostCopyingThreads = 8;
constexpr int64_t kBytesPerTask = 128 << 10;
// Below this, copying into a slot takes less time than waiting for the bus.
constexpr int64_t kDirectFromBytes = 64 << 10;

/// One core copies at a fraction of the bus's speed.
void copy_in_parallel(std::byte* to, const std::byte* from, int64_t size_bytes, int64_t part_bytes) {
  if (part_bytes == kLeastPartBytes) return void(std::memcpy(to, from, size_bytes));  // Not worth waking them.
  // Never destroyed, since other threads may still run engines while the process exits.
  static auto* const pool = new cpu::ThreadPool(std::min(available_cores(), kMostCopyingThreads));
  pool->run(ceil_div(size_bytes, kBytesPerTask), [&](int64_t task, int /*thread*/) {
    const int64_t offset = task * kBytesPerTask;
    std::memcpy(to + offset, from + offset, std::min(kBytesPerTask, size_bytes - offset));
  });
}

}  // namespace

std::optional<PinnedRange> find_pinned(const Gpu& gpu, const void* host, int64_t size_bytes) {
  PinnedRange range;
  const auto buffer_at = [&](int64_t offset) -> std::optional<unsigned long long> {
    unsigned int type = 0;
    unsigned long long buffer = 0;
    std::array which = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                        CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    std::array<void*, 3> values = {&type, &buffer, static_cast<void*>(&range.on_device)};
    const CUresult result =
        gpu.driver().cuPointerGetAttributes(which.size(), which.data(), values.data(), device_address(host) + offset);
    return result == CUDA_SUCCESS && type == CU_MEMORYTYPE_HOST ? std::optional(buffer) : std::nullopt;
  };
  const std::optional<unsigned long long> last = buffer_at(size_bytes - 1);
  return last && last == buffer_at(0) ? std::optional(range) : std::nullopt;
}

Staging::Staging(const Gpu& gpu) : gpu_(&gpu), copied_(gpu, Event::Timing::kOff) {
  for (int64_t i = 0; i < kSlotCount; ++i) idle_.emplace_back(gpu, Event::Timing::kOff);
}

bool Staging::is_pinned(const void* host, int64_t size_bytes) const {
  return size_bytes >= kDirectFromBytes && find_pinned(*gpu_, host, size_bytes);
}

void Staging::wait_for(CUstream stream) {
  copied_.record(stream);
  copied_.wait();
}

int64_t Staging::reserve_slots(int64_t size_bytes) {
  const auto share = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size_bytes / kSlotCount)));
  const int64_t part_bytes = std::clamp(share, kLeastPartBytes, kMostPartBytes);
  if (part_bytes <= slot_bytes_) return part_bytes;
  const Driver& driver = gpu_->driver();
  void* pinned = nullptr;
  for (const Event& event : idle_) event.wait();
  driver.check(driver.cuMemHostAlloc(&pinned, part_bytes * kSlotCount, 0), "allocate pinned host memory");
  pinned_ = own(*gpu_, pinned, driver.cuMemFreeHost);
  return slot_bytes_ = part_bytes;
}

std::byte* Staging::slot(int64_t turn) const {
  return static_cast<std::byte*>(pinned_.get()) + turn % kSlotCount * slot_bytes_;
}

void Staging::upload(void* to, const void* from_host, int64_t size_bytes, CUstream stream) {
  const Driver& driver = gpu_->driver();
  const auto send = [&](int64_t offset, const void* pinned, int64_t bytes) {
    driver.check(driver.cuMemcpyHtoDAsync(device_address(to) + offset, pinned, bytes, stream), "copy to the GPU");
  };
  if (is_pinned(from_host, size_bytes)) {
    send(0, from_host, size_bytes);
    return wait_for(stream);
  }
  const int64_t part_bytes = reserve_slots(size_bytes);
  for (int64_t offset = 0; offset < size_bytes; offset += part_bytes, ++turn_) {
    const int64_t bytes = std::min(part_bytes, size_bytes - offset);
    idle(turn_).wait();
    copy_in_parallel(slot(turn_), static_cast<const std::byte*>(from_host) + offset, bytes, part_bytes);
    send(offset, slot(turn_), bytes);
    idle(turn_).record(stream);
  }
}

void Staging::download(void* to_host, const void* from, int64_t size_bytes, CUstream stream) {
  const Driver& driver = gpu_->driver();
  const auto request = [&](void* pinned, int64_t offset, int64_t bytes) {
    driver.check(driver.cuMemcpyDtoHAsync(pinned, device_address(from) + offset, bytes, stream), "copy from the GPU");
  };
  if (is_pinned(to_host, size_bytes)) {
    request(to_host, 0, size_bytes);
    return wait_for(stream);
  }
  const int64_t part_bytes = reserve_slots(size_bytes);
  const int64_t parts = ceil_div(size_bytes, part_bytes);
  const auto bytes_of = [&](int64_t part) { return std::min(part_bytes, size_bytes - part * part_bytes); };
  // An upload that still reads a slot is earlier in the stream's order, so these need not wait for it.
  for (int64_t requested = 0, received = 0; received < parts; ++received) {
    for (; requested < std::min(parts, received + kSlotCount); ++requested) {
      request(slot(requested), requested * part_bytes, bytes_of(requested));
      idle(requested).record(stream);
    }
    idle(received).wait();
    copy_in_parallel(static_cast<std::byte*>(to_host) + received * part_bytes, slot(received), bytes_of(received),
                     part_bytes);
  }
}

}  // namespace temper::cuda
