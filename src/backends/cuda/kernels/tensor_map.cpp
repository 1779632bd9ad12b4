#include "backends/cuda/kernels/tensor_map.h"

#include <array>
#include <cstdlib>

namespace temper::cuda {
namespace {

// A four-dimensional map keeps the corners of its box of windows in signed bytes.
constexpr int kFarthestCorner = 127;
constexpr int kLargestStride = 8;

bool can_walk(const Sweep& sweep) {
  const Interval after = sweep.pad_after.bounds();
  // Padding alone may make an output, but a map cannot describe an empty input.
  const bool may_be_all_padding = sweep.input.bounds().min <= 0 && after.max >= sweep.reach() - sweep.pad_before;
  return sweep.stride <= kLargestStride && std::abs(sweep.pad_before) <= kFarthestCorner &&
         sweep.reach() <= kFarthestCorner && after.max <= kFarthestCorner &&
         after.min >= sweep.reach() + sweep.stride - kFarthestCorner && !may_be_all_padding;
}

CUtensorMapSwizzle swizzle_for(int channels) {
  if (channels == 64) return CU_TENSOR_MAP_SWIZZLE_128B;
  return channels == 32 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

}  // namespace

std::optional<std::string> object_to_tensor_map(const Product& product) {
  if (product.channel_vector() < 8) return "its pixels or rows are not multiples of 16 bytes";
  if (product.pixel_stride.bounds().max < product.channels) return "its rows overlap";
  if (!product.is_convolution) return std::nullopt;
  if (!can_walk(product.y) || !can_walk(product.x)) return "its strides or padding are too large for the copy engine";
  return std::nullopt;
}

CUtensorMap map_images(const Driver& driver, const Product& product, const CopyBox& box, void* images,
                       const Bindings& bindings) {
  const auto size = [&](const Dim& dim) { return static_cast<cuuint64_t>(dim.evaluate(bindings)); };
  // How far the corner of the last of `windows` lies from the last pixel.
  const auto corner = [&](const Sweep& sweep, const Dim& windows) {
    return static_cast<int>((windows.evaluate(bindings) - 1) * sweep.stride - sweep.pad_before -
                            (sweep.input.evaluate(bindings) - 1));
  };
  const std::array sizes = {size(product.channels), size(product.x.input), size(product.y.input), size(product.images)};
  const cuuint64_t pixel_bytes = 2 * size(product.pixel_stride);
  const std::array strides = {pixel_bytes, pixel_bytes * sizes[1], pixel_bytes * sizes[1] * sizes[2]};
  const std::array<cuuint32_t, 4> steps = {1, static_cast<cuuint32_t>(product.x.stride),
                                           static_cast<cuuint32_t>(product.y.stride), 1};
  const std::array extent = {static_cast<cuuint32_t>(box.channels), static_cast<cuuint32_t>(box.pixels)};
  const std::array lower = {-product.x.pad_before, -product.y.pad_before};
  const std::array upper = {corner(product.x, box.line_windows), corner(product.y, product.y.output)};
  constexpr auto kType = CU_TENSOR_MAP_DATA_TYPE_UINT16;
  constexpr auto kInterleave = CU_TENSOR_MAP_INTERLEAVE_NONE;
  constexpr auto kPromotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  constexpr auto kZeros = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  const CUtensorMapSwizzle swizzle = swizzle_for(box.channels);

  CUtensorMap map{};
  const CUresult result =
      product.is_convolution
          ? driver.cuTensorMapEncodeIm2col(&map, kType, 4, images, sizes.data(), strides.data(), lower.data(),
                                           upper.data(), extent[0], extent[1], steps.data(), kInterleave, swizzle,
                                           kPromotion, kZeros)
          : driver.cuTensorMapEncodeTiled(&map, kType, 2, images, sizes.data(), strides.data(), extent.data(),
                                          steps.data(), kInterleave, swizzle, kPromotion, kZeros);
  driver.check(result, "describe an operand to the copy engine");
  return map;
}

}  // namespace temper::cuda
