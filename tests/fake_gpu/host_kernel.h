// Running CUDA source on the host. Blocks run one after another, and the threads of a block are fibres that each run
// until they must wait, so a missing barrier gives a wrong result every time. A misaligned access traps.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "fake_gpu/shim_hooks.h"

namespace temper::testing {

class HostKernel {
 public:
  /// Builds the source with the compiler that built the tests. Throws with its output if that fails.
  explicit HostKernel(const std::string& source);

  std::vector<std::size_t> parameter_bytes() const;
  void run(ShimIndex grid, unsigned block_threads, void** parameters) const;

 private:
  ShimKernel kernel_{};
  bool threads_cooperate_;
};

}  // namespace temper::testing
