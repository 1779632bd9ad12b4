// Device memory that keeps its address for as long as it is large enough.
#pragma once

#include <algorithm>

#include "backends/device.h"

namespace temper {

class GrowingBuffer {
 public:
  void* data() const { return memory_.get(); }
  bool holds(int64_t size_bytes) const { return memory_ && size_bytes <= capacity_bytes_; }

  /// The first `keep_bytes` survive growth. It takes no more in advance than the bounds of `size` allow.
  void* reserve(Device& device, Stream& stream, int64_t size_bytes, int64_t keep_bytes = 0, const Dim* size = nullptr) {
    if (holds(size_bytes)) return data();
    // A buffer that has grown once is likely to grow again, as a decoder's state does at every token.
    int64_t capacity = std::max<int64_t>(size_bytes, memory_ ? capacity_bytes_ + capacity_bytes_ / 4 : 1);
    if (memory_ && size != nullptr) capacity = std::max(size_bytes, std::min(capacity, size->bounds().max));
    if (memory_) stream.synchronize();
    if (keep_bytes == 0) memory_.reset();
    Memory larger;
    try {
      larger = device.allocate(capacity);
    } catch (const Error& error) {
      if (error.code() != Code::kOutOfMemory || capacity <= std::max<int64_t>(size_bytes, 1)) throw;
      capacity = size_bytes;  // Memory is too short for spare capacity.
      larger = device.allocate(capacity);
    }
    if (keep_bytes > 0) {
      stream.copy(larger.get(), data(), keep_bytes);
      stream.synchronize();
    }
    memory_ = std::move(larger);
    capacity_bytes_ = capacity;
    return data();
  }

 private:
  Memory memory_;
  int64_t capacity_bytes_ = 0;
};

}  // namespace temper
