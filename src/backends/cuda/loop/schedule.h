// How the points of a loop program are spread over a GPU's threads.
//
// Each point of the parallel axes belongs to a group of threads, which share its reductions between them. All the usual
// kernels are cases of this: a group of one for elementwise work, pooling and small convolutions; a warp or a block
// along a row for softmax and the norms; a group down the columns for a global pool; and groups in several blocks when
// there are too few points to fill the GPU.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "backends/cuda/codegen/lanes.h"

namespace temper::cuda {

struct Schedule {
  /// Neighbouring threads, and the lanes of a thread, go along the last axis of this kind.
  Along along = Along::kParallel;
  int width = 1;       ///< Lanes of a thread.
  int group_size = 1;  ///< Threads of a block that work on one point.
  int groups = 1;      ///< Points of a block.
  /// Blocks that work on one point. With more than one, each round of reductions is a kernel of its own.
  int splits = 1;
  /// The loops over the reduced axes are unrolled, all loads come first, and values stay in registers between them.
  bool unroll = false;
  /// For a transpose: threads go along this parallel axis too, after only a few steps along the last. -1 for none.
  int transpose_axis = -1;
  /// The program is the one that `transpose_constants` gives.
  bool transpose_constants = false;

  int block_threads() const { return group_size * groups; }
  /// The distance between the threads of a thread group.
  int member_stride() const { return along == Along::kReduced ? 1 : groups; }

  /// Such as "along=reduced width=8 group_size=96 groups=1 splits=1 unroll=1 transpose_axis=-1 transpose_constants=0".
  std::string str() const;
  /// Throws unless the text is such, and the schedule suits the program.
  static Schedule parse(std::string_view config, const loop::Program& program);
};

Dim point_count(const std::vector<loop::Axis>& axes);

/// The most iterations that a thread makes over the reduced axes, if that is few enough to unroll.
std::optional<int> bounded_trips(const Schedule& schedule, const Lanes& lanes);

/// With `transpose_axis`, how many threads go along the last parallel axis first.
int threads_before_transpose(const Lanes& lanes);

/// The reductions of the program in rounds: each depends only on those of earlier rounds.
std::vector<std::vector<loop::Register>> reduction_rounds(const loop::Program& program);

}  // namespace temper::cuda
