// Stream capture: turning launches into CUDA graphs. Everything here needs a `Gpu::Scope`.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backends/cuda/handles.h"

namespace temper::cuda {

using GraphNodes = std::vector<CUgraphNode>;

bool is_capturing(const Gpu& gpu, CUstream stream);

/// Whether the driver lets us read and set what the next captured node depends on. It does from CUDA 12.3.
bool can_shape_captures(const Gpu& gpu);
/// What the next node that `stream` captures will depend on.
GraphNodes capture_frontier(const Gpu& gpu, CUstream stream);
void set_capture_frontier(const Gpu& gpu, CUstream stream, GraphNodes nodes);

/// Whether the next kernel in `stream` may be a programmatic dependent launch.
bool may_launch_early(const Gpu& gpu, CUstream stream);

class CapturedGraph {
 public:
  /// Captures what `enqueue` sends to `stream`, which is left usable if that throws.
  CapturedGraph(const Gpu& gpu, CUstream stream, const std::function<void()>& enqueue);

  CUgraph native() const { return graph_.get(); }
  void launch(CUstream stream) const;
  /// Adds the graph to the one that `stream` is capturing.
  void embed_in(CUstream stream) const;

 private:
  const Gpu& gpu() const { return *graph_.get_deleter().gpu; }

  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
};

}  // namespace temper::cuda
