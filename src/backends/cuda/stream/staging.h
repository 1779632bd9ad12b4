// Copies between ordinary host memory and the GPU, through a ring of pinned buffers: the host fills or empties one
// while the bus works on another. Everything here needs a `Gpu::Scope`.
#pragma once

#include <cstddef>
#include <vector>

#include "backends/cuda/handles.h"

namespace temper::cuda {

class Staging {
 public:
  explicit Staging(const Gpu& gpu);

  /// Returns once `from_host` has been read.
  void upload(void* to, const void* from_host, int64_t size_bytes, CUstream stream);
  /// Returns once `to_host` has been written.
  void download(void* to_host, const void* from, int64_t size_bytes, CUstream stream);

 private:
  // Small enough that even one image is copied in overlapping parts, and large enough to hide the cost of a call.
  static constexpr int64_t kSlotBytes = 256 << 10;
  static constexpr int64_t kSlotCount = 8;

  std::byte* slot(int64_t turn) const;
  Event& idle(int64_t turn) { return idle_[turn % kSlotCount]; }

  const Driver* driver_;
  Owned<void*> pinned_;
  std::vector<Event> idle_;  // For each slot, when the GPU is done with it.
  int64_t turn_ = 0;
};

}  // namespace temper::cuda
