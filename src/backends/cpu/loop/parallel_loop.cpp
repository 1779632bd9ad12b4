#include "backends/cpu/loop/parallel_loop.h"

#include <algorithm>

#include "backends/cpu/loop/splitting.h"

namespace temper::cpu {

ParallelLoop::ParallelLoop(const Host& host, const loop::Program& program, WorkspaceLayout& workspace) : host_(host) {
  int64_t most_tiles = 0;
  int64_t scratch_bytes = 0;
  double cycles = 0;
  for (loop::Program& stretch : cut_at_guards(program)) {
    const loop::Program linear = split_divided_axes(std::move(stretch));
    const TileProgram& tiled =
        stretches_.emplace_back(TileProgram::compile(linear, {}, choose_tiling(linear), host.instructions));
    most_tiles = std::max(most_tiles, tiled.tiling.parallel_tiles());
    scratch_bytes = std::max(scratch_bytes, tiled.scratch_bytes());
    cycles += tiled.tiling.cycles;
  }
  task_count_ = split_into_tasks(host, most_tiles, cycles).parts;
  scratch_ = workspace.add(scratch_bytes, task_count_ == 1 ? 1 : host.threads());
}

// Each task takes its share of every part that `cut_at_guards` made, since those shares are adjacent in memory.
void ParallelLoop::run(const Arguments& arguments) const {
  host_.pool.run(task_count_, [&](int64_t task, int thread) {
    for (const TileProgram& stretch : stretches_) {
      const Partition tiles{stretch.tiling.parallel_tiles(), task_count_};
      if (tiles.size(task) == 0) continue;
      stretch.run_tiles(tiles.begin(task), tiles.end(task), arguments, scratch_.in(arguments.workspace, thread));
    }
  });
}

}  // namespace temper::cpu
