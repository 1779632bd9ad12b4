// Reading the operands of a matmul or an attention in place, through the movements that lead to them.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "loop/problem.h"

namespace temper::loop {

/// What a kernel asks of the strides of an operand.
enum class Layout : std::uint8_t {
  kDense,
  kChannelSlice,  ///< Dense, or a fixed range of the last axis of something dense, at multiples of 16 bytes.
  kMatrix,        ///< Stride 1 along one of the last two axes, and lines that do not overlap.
  kRows,          ///< Stride 1 along the last axis.
  kMask,          ///< Stride 1 or 0 along the last axis.
};

/// For an operand of a GEMM, an attention or any other node that reads memory.
Layout operand_layout(const Op& op, int operand);

/// Whether a convolution is of the common kinds, whose kernels can step over channels that are not theirs.
bool suits_channel_slice(const Graph& graph, const Node& conv);

/// Whether a large matmul would read that operand in place by lines that start off the multiples of 16 bytes, which a
/// GPU's fastest loads need, while a dense copy's would not.
bool gains_from_aligned_copy(const Graph& graph, const Node& matmul, int operand);

/// A transpose, slice, broadcast, reshape, or reindex without padding.
bool is_movement(const Node& node);

struct InPlaceRead {
  ValueId base = 0;           ///< What has to be in memory.
  std::vector<NodeId> nodes;  ///< The movements from the operand back to `base`.
  View view;                  ///< Its `input` is not set.
};

/// Goes back from `operand` through as many movements as leave a view of that layout, which may be none.
InPlaceRead read_in_place(const Graph& graph, ValueId operand, Layout layout);

/// `view`, whose sizes are 1 or those of `shape`, repeated to that shape. Missing axes are added in front.
View broadcast_view(View view, const Shape& shape);

/// Merges the batch axes of the two operands of a matmul where it can, and folds those that `w` lacks into the rows.
/// Returns how many of the original batch axes are not part of the rows.
int fold_batch_axes(View& x, View& w);

}  // namespace temper::loop
