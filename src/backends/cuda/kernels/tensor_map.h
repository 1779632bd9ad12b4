// Describing a product's images to Hopper's copy engine.
#pragma once

#include <optional>
#include <string>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/kernels/product.h"

namespace temper::cuda {

/// What one copy fetches.
struct CopyBox {
  int pixels = 0;
  int channels = 0;  ///< 16, 32 or 64: the width of the swizzle.
  Dim line_windows;  ///< How many windows a convolution's copy walks along a line before it goes on to the next.
};

/// Why the copy engine cannot read these images, if it cannot.
std::optional<std::string> object_to_tensor_map(const Product& product);

/// Allocates nothing.
CUtensorMap map_images(const Driver& driver, const Product& product, const CopyBox& box, void* images,
                       const Bindings& bindings);

}  // namespace temper::cuda
