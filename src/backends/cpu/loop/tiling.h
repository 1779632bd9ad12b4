// How the axes of a loop program are cut into tiles. A tile spans at most two axes: its columns, along which vectors
// run, and its rows. The choice depends on the program alone, so results do not depend on the number of threads.
#pragma once

#include <cstdint>
#include <vector>

#include "loop/program.h"

namespace temper::cpu {

inline constexpr int kNoAxis = -1;

/// Axes are numbered with the parallel ones first, and then the reduced ones.
struct Tiling {
  Ints extents;
  int parallel_count = 0;
  int row_axis = kNoAxis;
  int column_axis = kNoAxis;
  int64_t rows = 1;
  int64_t columns = 1;
  double cycles = 0;  ///< A guess at the whole program's time on one thread.

  int axis_count() const { return count_of(extents); }
  bool is_reduced(int axis) const { return axis >= parallel_count; }
  int64_t step(int axis) const { return axis == column_axis ? columns : axis == row_axis ? rows : 1; }
  int64_t steps_along(int axis) const { return ceil_div(extents[axis], step(axis)); }
  int64_t parallel_tiles() const;
  int64_t reduced_tiles() const;
};

std::vector<loop::Axis> all_axes(const loop::Program& program);

/// Reductions that do not need each other share a pass over the reduced axes.
std::vector<std::vector<loop::Register>> reduction_passes(const loop::Program& program);

/// For a program without free symbols.
Tiling choose_tiling(const loop::Program& program);

/// For an epilogue: its rows and columns are the GEMM's, of which it is given at most `columns` at a time.
Tiling epilogue_tiling(const loop::Program& program, const Bindings& bindings, int64_t columns);

}  // namespace temper::cpu
