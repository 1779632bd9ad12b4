// Tensors on a GPU, for programs that do not use CUDA themselves and have no engine at hand.
#pragma once

#include <memory>
#include <optional>

#include "temper/export.h"
#include "temper/tensor.h"

namespace temper {

/// The memory of one GPU, which is opened at the first use. Copies share it, and every method is thread-safe.
class TEMPER_API GpuMemory {
 public:
  explicit GpuMemory(int ordinal);
  GpuMemory(const GpuMemory&) = default;
  GpuMemory& operator=(const GpuMemory&) = default;

  /// How many GPUs the driver lists. It is zero without a driver, and starts no context.
  static int gpu_count();

  /// Dense, aligned to 256 bytes, and not initialised.
  Tensor empty(DType dtype, const Tensor::Sizes& shape) const;
  /// Copies between dense tensors of one size in bytes, of which at least one is on this GPU, and waits for the end.
  /// It follows the work that is on `stream`, a `cudaStream_t` or `CUstream`.
  void copy(const Tensor& from, const Tensor& to, std::optional<void*> stream = std::nullopt) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace temper
