// Noticing that tensors on a GPU have changed, whatever wrote to them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "temper/export.h"
#include "temper/tensor.h"

namespace temper {

/// A checksum of 64 bits for each of some tensors, which one kernel computes at the speed of memory. It depends only on
/// the bytes. It is no defence against someone who looks for collisions. One thread at a time may use this.
class TEMPER_API GpuChecksums {
 public:
  /// The tensors are dense and on that GPU. They must be alive at each `compute` and `have_changed`.
  GpuChecksums(int ordinal, std::span<const Tensor> tensors);
  GpuChecksums(GpuChecksums&& other) noexcept;
  GpuChecksums& operator=(GpuChecksums&& other) noexcept;
  ~GpuChecksums();

  /// Makes the next two follow the work that is on `stream`, a `cudaStream_t` or `CUstream`, now. They run beside what
  /// is sent there later.
  void follow(void* stream);
  /// Waits for the result.
  std::vector<std::uint64_t> compute();
  /// Since the last `compute`, or true if there was none. It waits too, but compares on the GPU.
  bool have_changed();

 private:
  class State;
  State& state() const;
  std::unique_ptr<State> state_;
};

}  // namespace temper
