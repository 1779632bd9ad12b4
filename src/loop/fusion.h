// Fusion: from a portable graph to a graph of steps.
#pragma once

#include <functional>
#include <optional>

#include "ir/checks.h"
#include "ir/graph.h"
#include "ir/ops.h"

namespace temper {

struct FusionOptions {
  /// Whether the back end has a kernel for this attention. If not, it is expanded.
  std::function<bool(const Attention& op, const Types& inputs)> keeps_attention;
  /// Without one, no step checks for overflow.
  std::optional<OverflowPolicy> overflow = std::nullopt;
  /// If not, transposed convolutions become ordinary ones where they can.
  bool keeps_transposed_convs = true;
  /// Whether convolutions read a slice of channels in place. Concatenations then share memory: see `concat_buffers.h`.
  bool reads_channel_slices = false;
  /// See `upsampled_conv.h`.
  bool folds_upsampling = false;
  /// A CPU has a kernel for `Dft`, and gains from storing any transpose that would be read more than once.
  bool is_for_cpu = false;
};

/// The result holds only these nodes, in subgraphs of `If` and `Loop` too:
/// - `Step`, with no tactic yet;
/// - `Constant`, and `Reshape`, which is the same memory under another shape;
/// - `Concat`, whose inputs are steps that write straight into their places, each at a multiple of 16 bytes, and have
///   no other use but in a `PartialConcat`, which is the same memory before all of it is written;
/// - the operators that the host runs: `ReadDim`, `If` and `Loop`.
/// Each output of the graph is memory of its own that a node writes: never an input, a constant or another output.
Graph fuse(const Graph& graph, const FusionOptions& options);

}  // namespace temper
