// Device memory that keeps its address for as long as it is large enough.
#pragma once

#include <algorithm>

#include "backends/device.h"

namespace temper {

class GrowingBuffer {
 public:
  void* data() const { return memory_.get(); }

  /// The first `keep_bytes` survive growth.
  void* reserve(Device& device, Stream& stream, int64_t size_bytes, int64_t keep_bytes = 0) {
    if (memory_ && size_bytes <= capacity_bytes_) return data();
    // What has grown once is likely to again, as a decoder's state does at every token.
    const int64_t capacity = std::max<int64_t>(size_bytes, memory_ ? capacity_bytes_ + capacity_bytes_ / 4 : 1);
    if (memory_) stream.synchronize();
    if (keep_bytes == 0) memory_.reset();
    Memory larger = device.allocate(capacity);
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
