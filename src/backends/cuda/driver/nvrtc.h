// Compiling CUDA source while Temper runs. It needs no GPU. Thread-safe.
#pragma once

#include <string>

namespace temper::cuda {

/// The cubin for self-contained `source` and a target such as "sm_90a". A failure throws with the compiler's log.
std::string compile_with_nvrtc(const std::string& source, const std::string& target);

}  // namespace temper::cuda
