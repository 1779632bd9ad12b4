// The scratch areas of a launch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "support/integers.h"

namespace temper::cpu {

inline constexpr int64_t kCacheLineBytes = 64;

/// A part of a workspace, in one or several copies.
struct Region {
  int64_t offset_bytes = 0;
  int64_t stride_bytes = 0;

  template <class T = std::byte>
  T* in(void* workspace, int64_t copy = 0) const {
    const auto misalignment = static_cast<int64_t>(-reinterpret_cast<std::uintptr_t>(workspace) % kCacheLineBytes);
    return reinterpret_cast<T*>(static_cast<std::byte*>(workspace) + misalignment + offset_bytes + copy * stride_bytes);
  }
};

/// Divides a workspace into regions that each start on a cache line.
class WorkspaceLayout {
 public:
  template <class T = std::byte>
  Region add(int64_t elements, int64_t copies = 1) {
    const Region region{used_bytes_, round_up(checked_mul(elements, sizeof(T)), kCacheLineBytes)};
    used_bytes_ = checked_add(used_bytes_, checked_mul(region.stride_bytes, copies));
    return region;
  }
  int64_t size_bytes() const { return used_bytes_ == 0 ? 0 : used_bytes_ + kCacheLineBytes; }

 private:
  int64_t used_bytes_ = 0;
};

}  // namespace temper::cpu
