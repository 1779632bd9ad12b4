// How a GEMM on AMX is cut into tasks. AMX is so fast that the cut is about traffic: what a task reads more than once
// has to stay in L2, and the rest has to arrive while it computes.
#pragma once

#include "backends/cpu/gemm/amx_rows.h"

namespace temper::cpu {

/// A task is some consecutive boxes times some panels of one group.
struct TileTasks {
  int64_t planes = 0;
  Partition lines;
  int64_t line_pixels = 0;
  int64_t box_pixels = 0;  ///< Of all but a line's last box.
  Partition boxes;
  Partition panels;
  bool threads_own_rows = true;  ///< Otherwise they own columns.
  bool weights_stay = false;     ///< In L2, from task to task.
  double cycles = 0;             ///< A guess at the time from start to end.

  PixelBox largest_box() const { return {.lines = lines.largest(), .pixels = box_pixels}; }
  PixelBox box(int64_t index) const;
};

/// The rows of a task take up to `row_bytes`.
TileTasks plan_tile_tasks(const Host& host, const ConvGeometry& conv, const TileSteps& steps, int64_t row_bytes);

}  // namespace temper::cpu
