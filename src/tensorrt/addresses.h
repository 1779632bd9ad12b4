// Callers give bare addresses, which do not say whose memory they are in. The CUDA driver is asked, if the process has
// loaded it; if not, nothing can be on a GPU.
#pragma once

#include "tensorrt/common.h"

namespace temper::tensorrt {

/// The calling thread's current GPU. For the first or none that is "auto", which falls back on the CPU.
std::string current_device();

/// Where an engine on `device` is to take the address to be. Throws for a GPU's memory if that is the CPU.
Location location_of(const void* address, const Location& device, std::string_view name);

/// Waits for the copy.
Tensor copy_to_host(DType dtype, const Sizes& shape, const void* address);

void record_event(cudaEvent_t event, cudaStream_t stream);

}  // namespace temper::tensorrt
