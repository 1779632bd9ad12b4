// Compiling CUDA source while Temper runs. It needs no GPU. Thread-safe.
//
// NVRTC does not scale over threads. So where many jobs of a pool compile at once, their threads get worker processes,
// which end with the pool.
#pragma once

#include <string>

namespace temper::cuda {

/// Throws `kDevice`, with what to install, unless there is a release of NVRTC that is not too new for the architecture.
void require_nvrtc_for(int architecture);

/// The cubin for self-contained `source` and a target such as "sm_90a", or the PTX for one such as "compute_75".
/// A failure throws with the compiler's log.
std::string compile_with_nvrtc(const std::string& source, const std::string& target);

}  // namespace temper::cuda
