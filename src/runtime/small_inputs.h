// Sending a run's small inputs from the host to a GPU in one copy, since each copy costs microseconds on both.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "runtime/growing_buffer.h"

namespace temper {

/// An input keeps its address while no input outgrows its slot, so CUDA graphs outlast small changes of shape.
class SmallInputs {
 public:
  static bool suits(const Tensor& tensor) {
    constexpr int64_t kMostBytes = 16 << 10;
    return tensor.location().is_host() && tensor.size_bytes() > 0 && tensor.size_bytes() <= kMostBytes;
  }

  /// Copies the `chosen` ones among `inputs`.
  void send(Device& device, Stream& stream, std::span<const Tensor> inputs, std::span<const int> chosen) {
    constexpr std::uint64_t kLeastSlotBytes = 256;  // Which also aligns them as an allocation would.
    slots_.resize(inputs.size());
    for (const int input : chosen) {
      const auto slot_bytes = std::bit_ceil(std::max<std::uint64_t>(inputs[input].size_bytes(), kLeastSlotBytes));
      slots_[input].size_bytes = std::max(slots_[input].size_bytes, static_cast<int64_t>(slot_bytes));
    }
    int64_t total_bytes = 0;
    for (Slot& slot : slots_) slot.offset_bytes = std::exchange(total_bytes, total_bytes + slot.size_bytes);
    packed_.resize(total_bytes);
    int64_t used_bytes = 0;
    for (const int input : chosen) {
      const Tensor& tensor = inputs[input];
      std::byte* const to = packed_.data() + slots_[input].offset_bytes;
      std::memcpy(to, tensor.is_dense() ? tensor.data() : tensor.dense().data(), tensor.size_bytes());
      used_bytes = std::max(used_bytes, slots_[input].offset_bytes + tensor.size_bytes());
    }
    stream.upload(memory_.reserve(device, stream, total_bytes), packed_.data(), used_bytes);
  }

  void* address_of(int input) const { return static_cast<std::byte*>(memory_.data()) + slots_[input].offset_bytes; }

 private:
  struct Slot {
    int64_t offset_bytes = 0;
    int64_t size_bytes = 0;
  };

  std::vector<Slot> slots_;
  std::vector<std::byte> packed_;
  GrowingBuffer memory_;
};

}  // namespace temper
