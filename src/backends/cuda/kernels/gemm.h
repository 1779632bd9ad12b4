// A matmul or a convolution as an implicit GEMM, the one form that our kernels take.
//
// M counts the output pixels, N the output channels of a group, and K runs over the taps and, within each, the channels
// of a group. A matrix is one line of pixels under a kernel of one tap. A transposed convolution is an ordinary one
// whose N has the output channels once for each phase of the strides.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "backends/cuda/kernels/mma.h"
#include "loop/problem.h"

namespace temper::cuda {

/// One axis of a transposed convolution. Phase `p` of the GEMM's position `i` is output `i * count + p - crop`.
struct Phases {
  int count = 1;
  int crop = 0;
  Dim output = 1;
  int kernel = 1;  ///< Those of the transposed convolution itself.
  int dilation = 1;
};

/// One spatial axis.
struct ConvAxis {
  Dim input = 1;
  Dim output = 1;
  int kernel = 1;
  int stride = 1;
  int dilation = 1;
  int pad_before = 0;
  Dim pad_after = 0;
  bool may_be_all_padding = false;  ///< Whether the input can be empty although the output is not.
  Phases phases = {};

  /// The positions that the kernel spans.
  int reach() const { return (kernel - 1) * dilation + 1; }
  /// The positions that `outputs` neighbouring outputs read between them.
  int patch(int outputs) const { return (outputs - 1) * stride + reach(); }
};

/// Where A or B lies. Offsets and strides are in elements.
struct GemmOperand {
  int input = 0;
  Dim offset;
  Major major = Major::kK;
  /// Between neighbours along the axis that is not the major one. For a convolution's A, between pixels.
  Dim line_stride;
  /// Along the outer and the inner batch axis. It is 0 where the operand is the same.
  std::array<Dim, 2> batch_strides = {};

  bool is_batched() const { return batch_strides[0] != 0 || batch_strides[1] != 0; }
};

/// It refers to its problem.
struct Gemm {
  Mma mma;
  GemmOperand a;
  GemmOperand b;
  /// B's first element on the host, if B is a constant that all batches share. Kernels then keep a packed copy.
  const std::byte* weights = nullptr;
  std::array<Dim, 2> batches = {1, 1};

  int rank = 0;  ///< How many of x, y and z are spatial axes. A matrix has none.
  Dim images = 1;
  ConvAxis x;
  ConvAxis y;
  ConvAxis z;
  bool is_transposed = false;

  int groups = 1;
  int merged_groups = 1;  ///< How many of the convolution's groups make one of the GEMM's.
  int channels = 0;       ///< Of a group, like the columns.
  int columns = 0;

  const loop::Program* epilogue = nullptr;
  bool is_gated = false;         ///< As in `EpilogueRole`.
  int epilogue_activations = 0;  ///< How many of its loads are not of constants.

  int element_bytes() const { return mma.element_bytes(); }
  int channel_bytes() const { return channels * element_bytes(); }
  Dim input_pixels() const { return images * z.input * y.input * x.input; }
  Dim lines() const { return images * z.output * y.output; }
  Dim rows() const { return lines() * x.output; }
  Dim batch_count() const { return batches[0] * batches[1]; }
  int taps() const { return z.kernel * y.kernel * x.kernel; }
  int k() const { return taps() * channels; }
  int phase_count() const { return z.phases.count * y.phases.count * x.phases.count; }
  /// Along N, through all groups.
  int64_t tiles_of(int tile_columns) const { return groups * ceil_div(columns, tile_columns); }

  /// The most bytes, up to 16, that divide the start of each of the operand's lines.
  int alignment_bytes(const GemmOperand& operand) const;
  /// The most channels of A, as up to 16 bytes, that can always be read with one aligned access.
  int vector_bytes() const;
  /// The most columns that the epilogue takes at once.
  int epilogue_width() const;
  /// The neighbouring columns that a thread of a tensor-core kernel holds: see `device/gemm/tile_writer.cuh`.
  int run_for(int warp_columns) const;

  /// The same GEMM with that many neighbouring groups as one, whose weights are zero between them. That fills the
  /// tensor cores' least K and N, and the lines of memory, where groups are narrow.
  Gemm with_merged_groups(int count) const;
  bool can_merge_groups(int count) const;
  /// The counts that are worth trying.
  std::vector<int> merge_counts() const;
};

/// The GEMM, or why there is none. The reason is empty for a problem of another kind.
std::variant<Gemm, std::string> find_gemm(const Problem& problem, bool allow_tf32);

}  // namespace temper::cuda
