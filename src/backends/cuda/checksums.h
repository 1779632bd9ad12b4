// The GPU's side of `GpuChecksums`. Nothing here needs CUDA's headers.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "temper/tensor.h"

namespace temper::cuda {

class Checksums {
 public:
  virtual ~Checksums() = default;
  virtual void follow(void* native_stream) = 0;
  virtual std::vector<std::uint64_t> compute() = 0;
  virtual bool have_changed() = 0;
};

std::unique_ptr<Checksums> make_checksums(int ordinal, std::span<const Tensor> tensors);

}  // namespace temper::cuda
