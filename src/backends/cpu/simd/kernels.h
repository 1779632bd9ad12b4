// The innermost loops, compiled once for each instruction set. They work on one thread and allocate nothing.
// Strides are in elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/loop/slab.h"
#include "backends/cpu/machine.h"

namespace temper::cpu {

/// Each gives null for what it has no vector form of.
struct MapKernels {
  MapFunction (*map)(ScalarOp op, DType dtype);
  MapFunction (*fold)(ScalarOp op);  ///< Of f32.
  MapFunction (*cast)(DType from, DType to);
};
const MapKernels& map_kernels(InstructionSet set);

/// Where rows of sums go, as `clamp(sum + bias[column] + residual[row, column], low, high)`.
struct Destination {
  float* data = nullptr;
  int64_t row_stride = 0;
  const float* bias = nullptr;
  const float* residual = nullptr;
  int64_t residual_stride = 0;
  float low = 0;
  float high = 0;
  bool has_low = false;
  bool has_high = false;
  /// Only for x86's kernels of quads. It makes their sums f32 and multiplies them by column, before the rest.
  const float* scale = nullptr;

  Destination at(int64_t row, int64_t column) const {
    Destination moved = *this;
    moved.data += row * row_stride + column;
    if (bias != nullptr) moved.bias += column;
    if (scale != nullptr) moved.scale += column;
    if (residual != nullptr) moved.residual += row * residual_stride + column;
    return moved;
  }
};

/// The left operand of a GEMM, read in place. Each row is `taps` runs of adjacent elements.
struct Rows {
  int64_t count = 0;
  const float* first = nullptr;  ///< Without a table there is one tap, and the rows are `stride` apart.
  int64_t stride = 0;
  const float* const* table = nullptr;  ///< A run starts `skip` elements after `table[tap * stride + row]`.
  int64_t taps = 1;
  int64_t skip = 0;
};

/// Rows times one panel of weights, which is [taps * depth, columns], with the columns padded to whole vectors.
struct PanelGemm {
  Rows rows;
  int64_t depth = 0;
  const float* panel = nullptr;
  int64_t columns = 0;
  Destination to;
  bool accumulates = false;            ///< The sums start from what `to` holds.
  bool fetches_destination = false;    ///< For an output that is in no cache.
  std::span<const float> fetch_ahead;  ///< Brought into the cache meanwhile.
};

using PanelFunction = void (*)(const PanelGemm& gemm);

struct GemmKernels {
  int64_t lanes;
  int64_t tile_rows;
  int64_t panel_columns;
  PanelFunction multiply;
  /// Only if `has_int8_dot`. Each element stands for four bytes, unsigned in the rows and signed in the panel, and
  /// the sums are i32, unless the destination has a scale.
  PanelFunction multiply_quads;
  /// The same without VNNI, for a panel that `has_bounded_pairs`. Null below AVX2.
  PanelFunction multiply_bounded_quads;
  /// Each element stands for two i16, and the sums are i32, with nothing added to them.
  PanelFunction multiply_i16_pairs;
  /// Each element stands for two bf16. With AVX-512 it needs `has_bf16_dot`, and takes subnormal numbers for zero.
  /// Other instruction sets emulate it, more slowly than they multiply f32.
  PanelFunction multiply_bf16_pairs;
  /// Makes a panel of `from[column * column_stride + k * depth_stride]`. One of the strides is 1.
  void (*pack)(const float* from, int64_t column_stride, int64_t depth_stride, int64_t columns, int64_t depth,
               float* panel);
};
const GemmKernels& gemm_kernels(InstructionSet set);

/// As `multiply_quads` without VNNI, for any panel of up to `kPairedDepth` elements over all taps. Null except on x86.
PanelFunction paired_bytes_kernel(InstructionSet set);
/// With AVX2, the widened weights then take 24 KiB of L1.
inline constexpr int64_t kPairedDepth = 192;

/// The transforms of Winograd's F(m x m, 3 x 3), whose tiles have (m + 2)^2 positions, or of F(m, 3), whose tiles are
/// one line of them.
struct WinogradKernels {
  /// From 9 or 3 taps of `count` elements each, a multiple of the lanes.
  void (*transform_weights)(const float* taps, int64_t tap_stride, int64_t count, float* to, int64_t position_stride);
  /// The same for one line of positions.
  void (*transform_weight_line)(const float* taps, int64_t tap_stride, int64_t count, int line, float* to,
                                int64_t position_stride);
  /// `pixels` has an address for each position, and those of the next tile are probably `next_tile` further on.
  void (*transform_input)(const float* const* pixels, int64_t channels, int64_t next_tile, float* to,
                          int64_t position_stride);
  /// Gives the first pixels of the first lines of a tile: line `i` is the rows of `lines[i]`.
  void (*transform_output)(const float* from, int64_t position_stride, int64_t channels,
                           std::span<const Destination> lines, int64_t pixels);
};
/// `rank` is 1 or 2, and `m` is 2, 4 or 6.
const WinogradKernels& winograd_kernels(InstructionSet set, int rank, int m);

/// Adjacent pixels of one output line of a depthwise convolution. Channels are last, and pixels are dense.
struct DepthwiseLine {
  const float* input = nullptr;  ///< The first input line that is not padding.
  int64_t input_line_stride = 0;
  int64_t input_lines = 0;
  int64_t input_width = 0;
  int64_t channels = 0;
  const float* weights = nullptr;  ///< [input_lines, kernel_width, channels padded to whole vectors]
  int64_t kernel_width = 0;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t first_x = 0;  ///< Of the first pixel's first tap. It may lie in the padding.
  int64_t pixels = 0;
  Destination to;
  /// Unless null, as much as the pixels read and write is fetched from here on, for the next line.
  const float* next_input = nullptr;
  const float* next_output = nullptr;
  /// Groups of several channels, as many in as out, which divide the lanes. They have as many sets of weights, each
  /// `rotation_stride` after the last. Set `r` takes the input channel `i` of a group to its output `(i + r) % size`.
  int64_t group_size = 1;
  int64_t rotation_stride = 0;
};
using DepthwiseFunction = void (*)(const DepthwiseLine& line);
DepthwiseFunction depthwise_kernel(InstructionSet set);

/// One position in a window, and the pixels for which it is no padding.
struct WindowTap {
  int64_t offset;
  int64_t first_pixel;
  int64_t end_pixel;
};

/// Pixels whose windows are evenly spaced. Each result is multiplied by `factor` or divided by `divisor`.
struct WindowLine {
  const void* input = nullptr;
  int64_t input_stride = 0;
  void* output = nullptr;
  int64_t output_stride = 0;
  int64_t pixels = 0;
  int64_t channels = 0;
  std::span<const WindowTap> taps;
  float factor = 1;
  float divisor = 1;
};
using WindowFunction = void (*)(const WindowLine& line);
/// For a sum, a maximum or a minimum of f32, and a maximum of u8, f16 or bf16. Otherwise null.
WindowFunction window_kernel(InstructionSet set, ScalarOp combine, DType dtype);

/// Replaces each `x` by `exp(scale * x + mask - largest)`, and gives the factor that makes their sum 1, or else 0.
/// `mask` may be null. `scores` has room for whole vectors.
using SoftmaxFunction = float (*)(float* scores, int64_t count, float scale, const float* mask);
SoftmaxFunction softmax_kernel(InstructionSet set);

}  // namespace temper::cpu
