// A matrix product or a convolution with constant weights, in the one form that our kernels take: a convolution of
// images of 16-bit elements. A matrix is one line of pixels under a 1x1 kernel.
//
// For 8-bit integers and FP8, an element is a pair of channels. The tensor cores take bytes in the same places as they
// take halves of an f16, so only the instruction and the type of the sums differ.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "backends/cuda/kernels/kernel_text.h"
#include "loop/problem.h"

namespace temper::cuda {

/// One spatial axis.
struct Sweep {
  Dim input = 1;
  Dim output = 1;
  int kernel = 1;
  int stride = 1;
  int dilation = 1;
  int pad_before = 0;
  Dim pad_after = 0;

  /// The positions that the kernel spans.
  int reach() const { return (kernel - 1) * dilation + 1; }
  /// The positions that `outputs` neighbouring outputs read between them.
  int patch(int outputs) const { return (outputs - 1) * stride + reach(); }
};

/// A matrix of 16-bit elements on the host. A column's depth runs over the taps, and within each over the channels.
struct WeightMatrix {
  const std::uint16_t* data = nullptr;
  int64_t column_stride = 0;
  int64_t depth_stride = 0;

  std::uint16_t at(int64_t column, int64_t depth) const { return data[column * column_stride + depth * depth_stride]; }
};

/// It refers to its problem.
struct Product {
  DType dtype = DType::kF16;
  DType weight_dtype = DType::kF16;
  bool is_convolution = false;

  int image_input = 0;
  Dim image_offset;  ///< In elements, like the stride.
  Dim pixel_stride;
  Dim images = 1;
  Sweep y;
  Sweep x;
  int channels = 0;  ///< Of a group.
  int groups = 1;

  int weight_input = 0;
  WeightMatrix weights;
  int columns = 0;

  const loop::Program* epilogue = nullptr;
  int epilogue_activations = 0;  ///< How many of its loads are not of constants.

  bool has_bytes() const { return dtype_size_bytes(dtype) == 1; }
  /// As PTX names them: "u8.s8", "e4m3.e4m3".
  std::string byte_types() const;
  Dim rows() const { return images * y.output * x.output; }
  int taps() const { return y.kernel * x.kernel; }
  int depth() const { return taps() * channels; }
  /// The most channels, up to 8, that can always be read with one aligned access.
  int channel_vector() const;
  /// The most columns that the epilogue takes at once.
  int epilogue_width() const;
  /// The neighbouring columns that a thread of a tensor-core kernel holds: see `device/tile_writer.cuh`.
  int run_for(int warp_columns) const;

  /// The constants and sizes that all the kernels share.
  KernelText start_text(std::string_view file) const;
};

/// The product, or why there is none. The reason is empty for a problem of another kind.
std::variant<Product, std::string> find_product(const Problem& problem);

}  // namespace temper::cuda
