// Copies between host memory and the GPU. Pinned memory goes over the bus as it is. Ordinary memory goes through a ring
// of pinned buffers: the host fills or empties one, with several threads, while the bus works on another. Only the
// calling thread uses the stream, since a handle may stand for that thread's default one. All needs a `Gpu::Scope`.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "backends/cuda/handles.h"

namespace temper::cuda {

struct PinnedRange {
  void* on_device = nullptr;  ///< Null unless it is mapped. Registered memory may have another address there.
};
/// Nothing unless all of the range lies in one pinned allocation, which is as far as the driver copies or maps.
std::optional<PinnedRange> find_pinned(const Gpu& gpu, const void* host, int64_t size_bytes);

class Staging {
 public:
  explicit Staging(const Gpu& gpu);

  /// Returns once `from_host` has been read.
  void upload(void* to, const void* from_host, int64_t size_bytes, CUstream stream);
  /// Returns once `to_host` has been written.
  void download(void* to_host, const void* from, int64_t size_bytes, CUstream stream);

 private:
  static constexpr int64_t kSlotCount = 8;

  bool is_pinned(const void* host, int64_t size_bytes) const;
  void wait_for(CUstream stream);
  /// Grows the slots to suit a copy of that size, and returns how much of it goes into each.
  int64_t reserve_slots(int64_t size_bytes);
  std::byte* slot(int64_t turn) const;
  Event& idle(int64_t turn) { return idle_[turn % kSlotCount]; }

  const Gpu* gpu_;
  Owned<void*> pinned_;
  int64_t slot_bytes_ = 0;
  std::vector<Event> idle_;  // For each slot, when the GPU is done with it.
  Event copied_;             // The end of a copy that needed no slot.
  int64_t turn_ = 0;
};

}  // namespace temper::cuda
