// Counting the memory that some piece of work allocates on a device, and holding it to a limit. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>

#include "temper/tensor.h"

namespace temper {

class MemoryAccount {
 public:
  explicit MemoryAccount(Location::Kind kind, std::int64_t limit_bytes = std::numeric_limits<std::int64_t>::max())
      : kind_(kind), limit_bytes_(limit_bytes) {}

  /// Of the blocks that were charged to it and are not yet freed.
  std::int64_t held_bytes() const { return *held_bytes_; }

  /// While it lives, this thread's blocks are charged to the account, which may be null.
  class Scope {
   public:
    explicit Scope(const MemoryAccount* account);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const MemoryAccount* outer_;
  };

  /// For allocators, which keep the result for as long as the block. It points to nothing, and may outlive the account.
  /// Throws `kOutOfMemory` past the limit.
  static std::shared_ptr<void> charge(Location::Kind kind, std::int64_t size_bytes);

 private:
  Location::Kind kind_;
  std::int64_t limit_bytes_;
  std::shared_ptr<std::atomic<std::int64_t>> held_bytes_ = std::make_shared<std::atomic<std::int64_t>>(0);
};

}  // namespace temper
