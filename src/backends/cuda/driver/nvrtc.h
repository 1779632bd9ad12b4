// Compiling CUDA source while Temper runs. It needs no GPU. Thread-safe.
#pragma once

#include <string>

namespace temper::cuda {

/// Throws `kDevice`, with what to install, unless there is a release of NVRTC that is not too new for the architecture.
void require_nvrtc_for(int architecture);

/// The cubin for self-contained `source` and a target such as "sm_90a", or the PTX for one such as "compute_75".
/// A failure throws with the compiler's log.
std::string compile_with_nvrtc(const std::string& source, const std::string& target);

}  // namespace temper::cuda
