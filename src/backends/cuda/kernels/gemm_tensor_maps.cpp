#include "backends/cuda/kernels/gemm_tensor_maps.h"

#include <array>
#include <cstdlib>

namespace temper::cuda {
namespace {

constexpr auto kNoInterleave = CU_TENSOR_MAP_INTERLEAVE_NONE;
constexpr auto kL2Promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
constexpr auto kFillWithZeros = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;

bool can_walk(const ConvAxis& axis, int rank) {
  constexpr int kLargestStride = 8;
  // A map has 16 bits for a corner of its box of windows, which the axes share.
  const int farthest = (1 << (16 / rank - 1)) - 1;
  const Interval after = axis.pad_after.bounds();
  // A map cannot describe an empty input.
  return axis.stride <= kLargestStride && std::abs(axis.pad_before) <= farthest && axis.reach() <= farthest &&
         after.max <= farthest && after.min >= axis.reach() + axis.stride - farthest && !axis.may_be_all_padding;
}

std::optional<std::string> object_to_operand(const Gemm& gemm, const GemmOperand& operand) {
  if (gemm.alignment_bytes(operand) < 16 || (gemm.groups > 1 && gemm.vector_bytes() < 16))
    return "its pixels or rows are not multiples of 16 bytes";
  if (operand.major == Major::kMN && gemm.element_bytes() != 2) return "only 16-bit operands may be transposed";
  if (operand.line_stride.bounds().max < (operand.major == Major::kK ? gemm.channels : 1)) return "its rows overlap";
  return std::nullopt;
}

// As TF32, floats are rounded on their way. The tensor cores would truncate them, which shrinks every result a little.
CUtensorMapDataType tma_type(const Mma& mma) {
  if (mma.element_bytes() == 4)
    return mma.is_tf32() ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  return mma.element_bytes() == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

CUtensorMapSwizzle swizzle_of_width(int64_t bytes) {
  if (bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  return bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

CUtensorMap map_matrix(const Driver& driver, const Gemm& gemm, const GemmOperand& operand, const Dim& rows,
                       int box_rows, int box_k, void* data, const Bindings& bindings) {
  constexpr int kPanelRows = 64;
  const auto size = [&](const Dim& dim) { return static_cast<cuuint64_t>(dim.evaluate(bindings)); };
  std::array<cuuint64_t, 4> sizes = {size(gemm.channels), size(rows), 1, 1};
  std::array<cuuint32_t, 4> box = {static_cast<cuuint32_t>(box_k), static_cast<cuuint32_t>(box_rows), 1, 1};
  if (operand.major == Major::kMN) {
    std::swap(sizes[0], sizes[1]);
    box = {kPanelRows, box[0], 1, 1};
  }
  std::array<cuuint64_t, 3> strides{};
  strides.fill(size(operand.line_stride) * gemm.element_bytes());
  for (int axis = 0; axis < 2; ++axis) {
    if (operand.batch_strides[axis] == 0) continue;
    sizes[3 - axis] = size(gemm.batches[axis]);
    strides[2 - axis] = size(operand.batch_strides[axis]) * gemm.element_bytes();
  }
  constexpr std::array<cuuint32_t, 4> kSteps = {1, 1, 1, 1};
  CUtensorMap map{};
  driver.check(driver.cuTensorMapEncodeTiled(&map, tma_type(gemm.mma), operand.is_batched() ? 4 : 2, data, sizes.data(),
                                             strides.data(), box.data(), kSteps.data(), kNoInterleave,
                                             swizzle_of_width(int64_t{box[0]} * gemm.element_bytes()), kL2Promotion,
                                             kFillWithZeros),
               "describe a matrix to TMA");
  return map;
}

CUtensorMap map_im2col(const Driver& driver, const Gemm& gemm, const TmaBox& box, void* data,
                       const Bindings& bindings) {
  const std::array axes = {&gemm.x, &gemm.y, &gemm.z};
  const auto pixel_elements = static_cast<cuuint64_t>(gemm.a.line_stride.value());
  std::array<cuuint64_t, 5> sizes = {static_cast<cuuint64_t>(gemm.groups) * gemm.channels};
  std::array<cuuint64_t, 4> strides = {pixel_elements * gemm.element_bytes()};
  std::array<cuuint32_t, 5> steps = {1, 1, 1, 1, 1};
  // The corner of the first window from the first pixel, and that of the last window from the last.
  std::array<int, 3> lower{};
  std::array<int, 3> upper{};
  for (int i = 0; i < gemm.rank; ++i) {
    const ConvAxis& axis = *axes[i];
    const int64_t input = axis.input.evaluate(bindings);
    const int64_t windows = (i == 0 ? box.line_windows : axis.output).evaluate(bindings);
    sizes[i + 1] = input;
    strides[i + 1] = strides[i] * input;
    steps[i + 1] = axis.stride;
    lower[i] = -axis.pad_before;
    upper[i] = static_cast<int>((windows - 1) * axis.stride - axis.pad_before - (input - 1));
  }
  sizes[gemm.rank + 1] = gemm.images.evaluate(bindings);
  CUtensorMap map{};
  driver.check(driver.cuTensorMapEncodeIm2col(
                   &map, tma_type(gemm.mma), gemm.rank + 2, data, sizes.data(), strides.data(), lower.data(),
                   upper.data(), box.k, box.a_rows, steps.data(), kNoInterleave,
                   swizzle_of_width(int64_t{box.k} * gemm.element_bytes()), kL2Promotion, kFillWithZeros),
               "describe images to TMA");
  return map;
}

}  // namespace

std::optional<std::string> object_to_tma(const Gemm& gemm) {
  if (auto objection = object_to_operand(gemm, gemm.a)) return objection;
  if (gemm.weights == nullptr) return object_to_operand(gemm, gemm.b);
  const std::array axes = {&gemm.x, &gemm.y, &gemm.z};
  for (int i = 0; i < gemm.rank; ++i)
    if (!can_walk(*axes[i], gemm.rank)) return "its strides or padding are too large for TMA";
  return std::nullopt;
}

CUtensorMap map_a(const Driver& driver, const Gemm& gemm, const TmaBox& box, void* a, const Bindings& bindings) {
  if (gemm.rank > 0) return map_im2col(driver, gemm, box, a, bindings);
  return map_matrix(driver, gemm, gemm.a, gemm.x.input, box.a_rows, box.k, a, bindings);
}

CUtensorMap map_b(const Driver& driver, const Gemm& gemm, const TmaBox& box, void* b, const Bindings& bindings) {
  return map_matrix(driver, gemm, gemm.b, gemm.columns, box.b_rows, box.k, b, bindings);
}

}  // namespace temper::cuda
