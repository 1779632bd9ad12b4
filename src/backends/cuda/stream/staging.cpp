#include "backends/cuda/stream/staging.h"

#include <algorithm>
#include <cstring>

#include "support/integers.h"

namespace temper::cuda {

Staging::Staging(const Gpu& gpu) : driver_(&gpu.driver()) {
  void* pinned = nullptr;
  driver_->check(driver_->cuMemHostAlloc(&pinned, kSlotBytes * kSlotCount, 0), "allocate pinned host memory");
  pinned_ = own(gpu, pinned, driver_->cuMemFreeHost);
  for (int64_t i = 0; i < kSlotCount; ++i) idle_.emplace_back(gpu, Event::Timing::kOff);
}

std::byte* Staging::slot(int64_t turn) const {
  return static_cast<std::byte*>(pinned_.get()) + turn % kSlotCount * kSlotBytes;
}

void Staging::upload(void* to, const void* from_host, int64_t size_bytes, CUstream stream) {
  for (int64_t offset = 0; offset < size_bytes; offset += kSlotBytes, ++turn_) {
    const int64_t part_bytes = std::min(kSlotBytes, size_bytes - offset);
    idle(turn_).wait();
    std::memcpy(slot(turn_), static_cast<const std::byte*>(from_host) + offset, part_bytes);
    driver_->check(driver_->cuMemcpyHtoDAsync(device_address(to) + offset, slot(turn_), part_bytes, stream),
                   "copy to the GPU");
    idle(turn_).record(stream);
  }
}

void Staging::download(void* to_host, const void* from, int64_t size_bytes, CUstream stream) {
  const int64_t parts = ceil_div(size_bytes, kSlotBytes);
  const auto bytes_of = [&](int64_t part) { return std::min(kSlotBytes, size_bytes - part * kSlotBytes); };
  // An upload that still reads a slot is earlier in the stream's order, so these need not wait for it.
  for (int64_t requested = 0, received = 0; received < parts; ++received) {
    for (; requested < std::min(parts, received + kSlotCount); ++requested) {
      driver_->check(driver_->cuMemcpyDtoHAsync(slot(requested), device_address(from) + requested * kSlotBytes,
                                                bytes_of(requested), stream),
                     "copy from the GPU");
      idle(requested).record(stream);
    }
    idle(received).wait();
    std::memcpy(static_cast<std::byte*>(to_host) + received * kSlotBytes, slot(received), bytes_of(received));
  }
}

}  // namespace temper::cuda
