// How a GEMM is cut into blocks that fit the caches and keep all threads busy.
#pragma once

#include <vector>

#include "backends/cpu/gemm/conv_rows.h"
#include "backends/cpu/host.h"

namespace temper::cpu {

struct GemmShape {
  int64_t matrices = 1;  ///< A matmul's batches, or a convolution's groups.
  int64_t rows = 0;
  int64_t columns = 0;
  Runs depth;

  int64_t total_depth() const { return depth.count * depth.length; }
};

/// A block of K: several whole runs of a row, or part of one run.
struct DepthBlock {
  int64_t first_run = 0;
  int64_t runs = 1;
  int64_t skip = 0;
  int64_t length = 0;
};

/// There is always at least one.
std::vector<DepthBlock> cut_depth(const Runs& depth, int64_t limit);

/// A task is some rows times some panels of one matrix.
struct GemmTasks {
  Partition rows;
  Partition panels;
  bool weights_stay = false;      ///< In L2, from task to task.
  bool threads_own_rows = false;  ///< Otherwise they own columns.
  double cycles = 0;              ///< A guess at the time from start to end.
};

GemmTasks plan_tasks(const Host& host, const GemmShape& shape, int64_t depth_limit);

}  // namespace temper::cpu
