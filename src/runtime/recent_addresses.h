// Whether a caller comes back with the same buffers.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "support/hash.h"
#include "temper/tensor.h"

namespace temper {

inline std::uint64_t hash_address(const void* address, std::uint64_t seed) {
  const auto bits = reinterpret_cast<std::uintptr_t>(address);
  return hash_bytes(&bits, sizeof bits, seed);
}

/// A CUDA graph is captured for one set of addresses. So a GPU that could use the host's tensors in place only does
/// once their addresses recur: with new ones in each run, launching kernels one by one would cost more than the copies.
class RecentAddresses {
 public:
  /// Notes a run's tensors, and says whether those on the host were together in a recent one.
  bool recur(std::span<const Tensor> inputs, std::span<const std::optional<Tensor>> outputs) {
    std::uint64_t key = 1;
    const auto add = [&](const Tensor& tensor) {
      if (tensor.location().is_host()) key = hash_address(tensor.data(), key);
    };
    std::ranges::for_each(inputs, add);
    for (const std::optional<Tensor>& output : outputs)
      if (output) add(*output);
    return recur(key);
  }

  /// Likewise for the hash of any set of addresses.
  bool recur(std::uint64_t key) {
    if (std::ranges::count(keys_, key) > 0) return true;
    keys_[next_++ % keys_.size()] = key;
    return false;
  }

 private:
  std::array<std::uint64_t, 6> keys_{};  // Fewer than the graphs that a segment keeps.
  std::size_t next_ = 0;
};

}  // namespace temper
