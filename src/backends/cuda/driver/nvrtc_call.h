// One compilation by NVRTC, in this process. Thread-safe.
#pragma once

#include <string>

#include "backends/cuda/driver/library.h"

namespace temper::cuda {

/// As `compile_with_nvrtc`, with that copy of the library.
std::string call_nvrtc(const Library& library, const std::string& source, const std::string& target);

}  // namespace temper::cuda
