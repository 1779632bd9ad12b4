// Describing a GEMM's operands to TMA, Hopper's unit for bulk copies of tensors.
#pragma once

#include <optional>
#include <string>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/kernels/gemm.h"

namespace temper::cuda {

/// What one step of a tile loads.
struct TmaBox {
  int a_rows = 0;
  int b_rows = 0;
  int k = 0;         ///< In elements, of 32, 64 or 128 bytes in all: the width of the swizzle.
  Dim line_windows;  ///< How many windows a convolution's load walks along a line before it goes on to the next.
};

/// Why TMA cannot load the operands that are read in place, if it cannot.
std::optional<std::string> object_to_tma(const Gemm& gemm);

// These allocate nothing.
CUtensorMap map_a(const Driver& driver, const Gemm& gemm, const TmaBox& box, void* a, const Bindings& bindings);
CUtensorMap map_b(const Driver& driver, const Gemm& gemm, const TmaBox& box, void* b, const Bindings& bindings);

}  // namespace temper::cuda
