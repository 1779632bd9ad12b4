#include "backends/cpu/loop/parallel_loop.h"

#include <algorithm>

#include "backends/cpu/loop/splitting.h"
#include "backends/cpu/loop/stages.h"

namespace temper::cpu {

ParallelLoop::ParallelLoop(const Host& host, const loop::Program& program, WorkspaceLayout& workspace)
    : host_(host), input_count_(program.inputs.size()), output_count_(program.outputs.size()) {
  Tables tables(program);
  for (const loop::Program& part : split_reductions(program, tables)) {
    for (const loop::Program& stage : hoist_invariants(part, tables)) stages_.push_back(compile(stage));
  }
  for (const loop::Buffer& table : tables.buffers())
    tables_.push_back(workspace.add(checked_mul(table.span_elements.value(), dtype_size_bytes(table.dtype))));
  if (!tables_.empty()) {
    inputs_ = workspace.add<void*>(count_of(program.inputs) + count_of(tables_));
    outputs_ = workspace.add<void*>(count_of(program.outputs) + count_of(tables_));
  }
  int64_t scratch_bytes = 0;
  int64_t most_tasks = 1;
  for (const Stage& stage : stages_) {
    for (const TileProgram& stretch : stage.stretches) scratch_bytes = std::max(scratch_bytes, stretch.scratch_bytes());
    most_tasks = std::max(most_tasks, stage.task_count);
  }
  scratch_ = workspace.add(scratch_bytes, most_tasks == 1 ? 1 : host.threads());
}

ParallelLoop::Stage ParallelLoop::compile(const loop::Program& program) const {
  Stage stage;
  int64_t most_tiles = 0;
  double cycles = 0;
  for (loop::Program& stretch : cut_at_guards(program)) {
    const loop::Program linear = split_divided_axes(std::move(stretch));
    const TileProgram& tiled =
        stage.stretches.emplace_back(TileProgram::compile(linear, {}, choose_tiling(linear), host_.instructions));
    most_tiles = std::max(most_tiles, tiled.tiling.parallel_tiles());
    cycles += tiled.tiling.cycles;
  }
  stage.task_count = split_into_tasks(host_, most_tiles, cycles).parts;
  return stage;
}

std::span<void* const> ParallelLoop::with_tables(std::span<void* const> operands, const Region& list,
                                                 void* workspace) const {
  void** const first = list.in<void*>(workspace);
  void** next = std::ranges::copy(operands, first).out;
  for (const Region& table : tables_) *next++ = table.in(workspace);
  return {first, next};
}

void ParallelLoop::run(const Arguments& given) const {
  Arguments arguments = given;
  if (!tables_.empty()) {
    arguments.inputs = with_tables(given.inputs.first(input_count_), inputs_, given.workspace);
    arguments.outputs = with_tables(given.outputs.first(output_count_), outputs_, given.workspace);
  }
  for (const Stage& stage : stages_) {
    // Each task takes its share of every part that `cut_at_guards` made, since those shares are adjacent in memory.
    host_.pool.run(stage.task_count, [&](int64_t task, int thread) {
      for (const TileProgram& stretch : stage.stretches) {
        const Partition tiles{stretch.tiling.parallel_tiles(), stage.task_count};
        if (tiles.size(task) == 0) continue;
        stretch.run_tiles(tiles.begin(task), tiles.end(task), arguments, scratch_.in(arguments.workspace, thread));
      }
    });
  }
}

}  // namespace temper::cpu
