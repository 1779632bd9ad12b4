// Host memory for an output that is new in each run. Faulting fresh pages in takes several times as long as filling
// them, so the block that the caller let go of last is kept for the next run.
#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "support/host_memory.h"

namespace temper {

class BlockRecycler {
 public:
  /// The result may be released on any thread, and may outlive this.
  std::shared_ptr<void> allocate(std::int64_t size_bytes) {
    Block block;
    {
      const std::scoped_lock lock(spare_->mutex);
      block = std::exchange(spare_->block, {});
    }
    if (!block.memory || block.size_bytes < size_bytes || block.size_bytes / 2 > size_bytes)
      block = {allocate_host(size_bytes), size_bytes};
    return {block.memory.get(), [block, home = std::weak_ptr(spare_)](void* /*data*/) mutable {
              // It never waits: after a fork, the lock may belong to a thread that is gone.
              if (const std::shared_ptr<Spare> spare = home.lock())
                if (const std::unique_lock lock(spare->mutex, std::try_to_lock); lock) std::swap(spare->block, block);
              block = {};
            }};
  }

 private:
  struct Block {
    std::shared_ptr<void> memory;
    std::int64_t size_bytes = 0;
  };
  struct Spare {
    std::mutex mutex;
    Block block;
  };

  std::shared_ptr<Spare> spare_ = std::make_shared<Spare>();
};

}  // namespace temper
